"""The `mothlab` command: argument parsing and printing only."""

from mothtrap.cli.commands import LazyCommandGroup

main = LazyCommandGroup(
    __name__,
    {
        "train": "Train a network on labelled images or flights.",
        "distil": "Train a small network from a large teacher.",
        "fit-tracker": "Refit the flight track filter and link model.",
        "quantise": "Turn a trained network into an int8 bundle.",
        "import": "Convert an outside classifier to an int8 bundle.",
        "evaluate": "Measure a bundle on labelled data.",
        "teach": "Add or correct classes from a few labelled examples.",
        "label": "Propagate a few labels over many unlabelled items.",
        "simulate": "Write labelled simulated flights to train on.",
        "deploy": "Put a bundle on a trap.",
        "calibrate": "Calibrate a stereo pair of event cameras.",
        "collect": "Store what a fleet of traps publishes.",
        "serve": "Open counts, traps and review in a web page.",
        "export": "Write data for publication.",
        "report": "Write a season's ecology as one HTML file.",
        "score": "Score tracks against known truth.",
        "bench": "Benchmark the product against baselines.",
    },
    "Desk tools for mothtrap's models and data.",
)
