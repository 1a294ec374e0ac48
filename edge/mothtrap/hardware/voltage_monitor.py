"""Driver for the INA219 and INA226 voltage monitors."""

from mothtrap.hardware.i2c import I2cBus

_BUS_VOLTAGE_REGISTER = 2


def read_ina_voltage(bus: I2cBus, address: int, chip: str) -> float:
    """Return the bus voltage in volts. `chip` is "ina219" or "ina226"; both convert continuously from power-on."""
    word = int.from_bytes(bytes(bus.read_i2c_block_data(address, _BUS_VOLTAGE_REGISTER, 2)), "big")
    return (word >> 3) * 0.004 if chip == "ina219" else word * 0.00125
