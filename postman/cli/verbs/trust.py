from postman.cli.call import Call
from postman.cli.trusting import review
from postman.cli.verb import Flag, verb


@verb("Running", Flag("--yes", "Approve without asking.", short="-y"))
def trust(call: Call, yes: bool) -> None:
    """Review and approve the chart's commands, hooks and doors."""
    names = review(call, yes)
    call.result({"trusted": names}, "trusted" if names else "nothing new to trust")
