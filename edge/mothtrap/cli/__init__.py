"""The `mothtrap` command: argument parsing and printing only."""

from mothtrap.cli.commands import LazyCommandGroup

main = LazyCommandGroup(
    __name__,
    {
        "demo": "Count a simulated night, with no hardware or data.",
        "process": "Count the insects in photos, videos or event recordings.",
        "classify": "Classify the insect in each image.",
        "reclassify": "Classify stored visits again from their crops.",
        "init": "Write a trap's configuration file.",
        "plan": "Show the coming nights and their energy budget.",
        "check": "Test a trap before leaving it.",
        "run": "Run the trap.",
        "status": "Show the trap's current state.",
        "watch": "Show live counts and health of every trap on a broker.",
    },
    "Detect, track and classify insects, and publish one record for each.",
)
