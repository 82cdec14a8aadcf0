from postman.cli.call import Call, has_keyboard, on_terminal, write, write_json
from postman.cli.verb import JSON, Flag, verb

WATCHABLE = 0.6  # seconds before each of an agent's commands


@verb(
    "Running",
    Flag("--detach", "Show no panes: run to the end and print the thread.", short="-d"),
    common=(JSON,),
)
def demo(call: Call, detach: bool) -> None:
    """Watch a scripted team in real panes. It needs no model or key, and leaves nothing behind."""
    import signal

    from postman.demo import story
    from postman.demo.stage import staged

    def show(text: str) -> None:
        write("" if call.json else f"{text}\n\n")

    for number in (signal.SIGTERM, signal.SIGHUP):  # so that it clears up
        signal.signal(number, signal.default_int_handler)
    watched = not (detach or call.json) and on_terminal() and has_keyboard()
    told: list[str] = []
    with staged(WATCHABLE if watched else 0.0) as (stage, panes):
        request = (
            story.play_on_screen(stage, panes, told.append) if watched else story.play(stage, show, show)
        )
        if call.json:
            write_json(stage.json("thread", request))
        for text in [*told, f"$ postman thread {request}\n{stage.postman('thread', request)}"]:
            show(text)
    show("Now with real agents: postman init && postman up --agent claude")
