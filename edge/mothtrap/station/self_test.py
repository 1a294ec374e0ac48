"""The checks of `mothtrap check`. A failed check does not stop the others."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, override

from mothtrap.cameras.image_quality import ImageQuality, measure_image_quality
from mothtrap.cameras.protocols import Camera
from mothtrap.cameras.region import Region, crop_to_region, draw_region
from mothtrap.config import Config
from mothtrap.config.station import LampSettings
from mothtrap.errors import MothtrapError
from mothtrap.hardware.host import Host
from mothtrap.hardware.lamps import Lamps
from mothtrap.io.atomic_write import write_atomically
from mothtrap.station.clock import StationClock
from mothtrap.station.power.battery import BatteryLevel
from mothtrap.station.power.controller import PowerController
from mothtrap.station.power.shutdown_policy import ShutdownPolicy
from mothtrap.station.remote.model_updates import ModelRegistry, validate_bundle
from mothtrap.station.schedule import Schedule
from mothtrap.station.workers.process import Worker, WorkerTask
from mothtrap.station.workers.supervisor import TIMEOUTS_S
from mothtrap.station.workers.tasks import FlightTask, Request
from mothtrap.store import Store
from mothtrap.uplink import Uplink
from mothtrap.uplink.connection import open_connection

type CheckStatus = Literal["ok", "warning", "failed", "skipped"]
type _Outcome = tuple[CheckStatus, str]

_MIN_LAMP_FRACTION = 0.1  # of the image brightness
_WARM_UP_S = 2
_MB_PER_NIGHT = 3
_BROKER_TIMEOUT_S = 20


class CheckResult(NamedTuple):
    """The result of checking one component."""

    component: str
    status: CheckStatus
    detail: str


class SelfTest:
    """Checks the hardware and configuration of a trap, and saves a preview image to `preview_path`."""

    def __init__(self, config: Config, host: Host, directory: Path, preview_path: Path) -> None:
        self._config, self._host, self._directory, self._preview_path = config, host, directory, preview_path
        self._schedule = Schedule(config)
        self.power = PowerController(config.power, host)
        self._lit_quality: ImageQuality | None = None
        self._unlit_quality: ImageQuality | None = None
        self._lamp_error: str | None = None

    def run_checks(self) -> Iterator[CheckResult]:
        """Run every check, and yield each result as soon as it is known."""
        checks: dict[str, Callable[[], _Outcome]] = {
            "camera": self._check_camera,
            "focus": self._check_focus,
            "lamps": self._check_lamps,
            "events": self._check_event_camera,
            "battery": self._check_battery,
            "clock": self._check_clock,
            "wake": self._check_wake_alarm,
            "disk": self._check_disk,
            "model": self._check_model,
            "broker": self._check_broker,
        }
        for component, check in checks.items():
            try:
                yield CheckResult(component, *check())
            except (MothtrapError, OSError) as error:
                yield CheckResult(component, "failed", str(error))

    def _check_camera(self) -> _Outcome:
        host = self._host
        try:
            lamps = Lamps(self._config.lamps, host)
        except MothtrapError as error:
            self._lamp_error, lamps = str(error), Lamps(LampSettings(), host)
        with lamps:
            self._set_lamps(lamps, True)
            if self._config.camera.kind == "none":
                return "skipped", "the trap has no sheet camera"
            worker = Worker(
                partial(_PreviewTask, host.get_camera_factory(self._config), self._config.sheet.region), host
            )
            try:
                quality, size = worker.call((host.get_system_time(), self._preview_path), TIMEOUTS_S["open"])
                self._lit_quality = quality
                self._set_lamps(lamps, False)
                self._unlit_quality, _ = worker.call((host.get_system_time(), None), TIMEOUTS_S["capture"])
            finally:
                worker.stop()
        if quality.error_message and not quality.is_blurred:
            return "failed", f"{quality.error_message}. See {self._preview_path}"
        return "ok", f"{size}. Check the framing in {self._preview_path}"

    def _set_lamps(self, lamps: Lamps, is_on: bool) -> None:
        lamps.set_state(is_on)
        if self._config.lamps.installed and not self._lamp_error:
            self._host.wait([], _WARM_UP_S)

    def _check_focus(self) -> _Outcome:
        if (quality := self._lit_quality) is None:
            return "skipped", "there is no image"
        if quality.focus is None:
            return "warning", "the image has no edges to measure. Pin a printed page to the sheet, and check again"
        if quality.is_blurred:
            key = "usb_focus" if self._config.camera.kind == "usb" else "distance_mm"
            return "failed", f"{quality.focus}, where sharp is about 0.8. Clean the lens, or set camera.{key}"
        return "ok", f"{quality.focus}"

    def _check_lamps(self) -> _Outcome:
        if self._lamp_error:
            return "failed", self._lamp_error
        if not self._config.lamps.installed:
            return "skipped", "no pins are set under [lamps]"
        if self._lit_quality is None or self._unlit_quality is None:
            return "warning", "the pins were switched on and off, but no camera measured the effect"
        lit, unlit = self._lit_quality.brightness, self._unlit_quality.brightness
        fraction = (lit - unlit) / max(lit, unlit, 1)
        if fraction <= -_MIN_LAMP_FRACTION:
            return "failed", "the image is brighter with the lamps off. Change active_high"
        if fraction < _MIN_LAMP_FRACTION:
            return "warning", "the lamps barely change the image. Check the wiring or, by day, shade the sheet"
        return "ok", f"they provide {fraction:.0%} of the image brightness. Confirm separately that the UV lamp is on"

    def _check_event_camera(self) -> _Outcome:
        if not self._config.events.camera_count:
            return "skipped", "the trap has no event camera"
        config = ModelRegistry(self._config, self._directory).apply_bundles(self._config)
        worker = Worker(partial(FlightTask, config, "check"), self._host)
        try:
            worker.call(Request("open", self._host.get_system_time()), TIMEOUTS_S["open"])
            self._host.wait([], _WARM_UP_S)
            response = worker.call(Request("capture", self._host.get_system_time()), TIMEOUTS_S["capture"])
        finally:
            worker.stop()
        if not response.event_count:
            return "failed", "the camera opens, but sends no events. Remove the lens cap, and move a hand in its view"
        details = [f"{response.event_count} events read", *(warning.message for warning in response.warnings)]
        return "warning" if response.warnings else "ok", "; ".join(details)

    def _check_battery(self) -> _Outcome:
        battery = self.power.battery
        battery.measure()
        if battery.error_message:
            return "failed", f"{battery.error_message}. Check power.monitor"
        if battery.voltage_v is None:
            return "warning", "there is no monitor, so the trap cannot shed load. See power.monitor"
        reading = f"{battery.voltage_v:.2f} V, about {battery.percent:.0f}% for {self._config.power.battery}"
        calibration = "If a multimeter at the battery disagrees, add the difference to power.voltage_offset_v"
        if battery.level != BatteryLevel.GOOD:
            status: CheckStatus = "failed" if battery.level == BatteryLevel.CRITICAL else "warning"
            return status, f"{reading}. Charge it. {calibration}"
        if (self._config.power.monitor, self._config.power.battery) == ("wake-board", "lifepo4"):
            return "warning", f"{reading}. One 61 mV step of the wake board is about 10% of LiFePO4: fit an INA226"
        return "ok", f"{reading}. {calibration}"

    def _check_clock(self) -> _Outcome:
        rtc, zone = self.power.read_rtc(), self._schedule.site.zone
        system_time = f"{self._host.get_system_time().astimezone(zone):%Y-%m-%d %H:%M}"
        if self._host.has_network_time():
            return "ok", f"{system_time}, from the network"
        if rtc and rtc.trusted:
            return "ok", f"{rtc.time.astimezone(zone):%Y-%m-%d %H:%M}, from the wake board"
        alternative = ", or set the date and use --trust-clock" if self._config.power.has_wake_board else ""
        return "warning", f"{system_time} is unconfirmed. Connect the trap to a network{alternative}"

    def _check_wake_alarm(self) -> _Outcome:
        if not self._config.power.has_wake_board:
            return "skipped", "without a wake board the trap stays on by day"
        clock = StationClock(self._host, self.power.read_rtc(), None)
        if adjustment := clock.find_adjustment(None):
            clock.apply_adjustment(adjustment)
        self.power.synchronise_rtc(clock)
        policy = ShutdownPolicy(self._schedule, self.power, self._host)
        if not policy.set_alarm(clock.now()):
            return "failed", f'{self.power.error_message}. If there is no board, set power.wake_board = "none"'
        wake_time = policy.get_next_wake(clock.now()).astimezone(self._schedule.site.zone)
        detail = f"the alarm reads back {wake_time:%a %H:%M}"
        if not self.power.has_guaranteed_wake():
            return "warning", f"{detail}, but firmware before revision 7 stays off after a missed alarm. Update it"
        return ("warning", f"{detail}, but {self.power.id_warning}") if self.power.id_warning else ("ok", detail)

    def _check_disk(self) -> _Outcome:
        directory = self._directory
        with write_atomically(directory / "write-test") as temp_path:
            temp_path.write_bytes(bytes(4096))
        (directory / "write-test").unlink()
        free_mb = self._host.get_free_bytes(directory) / 1e6
        usable_mb = free_mb - self._config.storage.reserve_mb
        if usable_mb <= 0:
            return "failed", f"only {free_mb:.0f} MB are free in {directory}, so no crop would be kept"
        return "ok", f"{free_mb:.0f} MB free in {directory}: {usable_mb / _MB_PER_NIGHT:.0f} nights of 100 visits"

    def _check_model(self) -> _Outcome:
        models, species_list = ModelRegistry(self._config, self._directory), self._config.model.species_list
        versions = ", ".join(validate_bundle(models.get_bundle_path(kind), species_list)[1] for kind in models.kinds)
        notices: tuple[str, ...] = ()
        if self._schedule.has_sheet_camera:
            from mothtrap.sheet.pipeline import SheetPipelineFactory

            notices = SheetPipelineFactory(models.apply_bundles(self._config)).classifier.notices
        detail = "; ".join(filter(None, [versions, models.error_message, *notices]))
        return "warning" if models.error_message else "ok", detail

    def _check_broker(self) -> _Outcome:
        settings = self._config.broker
        if not settings.url:
            return "warning", "broker.url is not set, so the records stay on the card"
        with open_connection(settings, "check"), Store(self._directory, self._config.storage, is_live=True) as store:
            uplink = Uplink(store, settings, self._schedule.site.trap)
            is_drained = uplink.close(timeout_s=_BROKER_TIMEOUT_S)  # also publishes the `asleep` state
        if uplink.error_message:
            return "failed", f"{uplink.error_message} Check its access rules"
        return ("ok", str(settings.address)) if is_drained else ("warning", f"{settings.address}, but it is slow")


class _PreviewTask(WorkerTask):
    """Captures a frame, optionally saves it with the region of interest drawn, and returns its quality and size."""

    def __init__(self, camera_factory: Callable[[], Camera], region: Region | None) -> None:
        self._camera, self._region = camera_factory(), region

    @override
    def handle_request(self, request: tuple[datetime, Path | None]) -> tuple[ImageQuality, str]:
        import simplejpeg

        now, preview_path = request
        with self._camera.capture("check", now) as frame:
            if preview_path:
                with write_atomically(preview_path) as temp_path:
                    temp_path.write_bytes(simplejpeg.encode_jpeg(draw_region(frame.full(), self._region), 90))
        return measure_image_quality(crop_to_region(frame.small, self._region)), f"{frame.width_px}x{frame.height_px}"

    @override
    def close(self) -> None:
        self._camera.close()
