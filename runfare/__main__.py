"""The entry point. It imports nothing until it can catch Ctrl-C."""


def main() -> None:
    try:
        import sys

        from runfare.util.interrupt import exit_on_lost_interrupt

        sys.unraisablehook = exit_on_lost_interrupt

        from runfare.cli.main import main as run

        run()
    except KeyboardInterrupt:
        raise SystemExit("\nAborted!") from None  # as click words it


if __name__ == "__main__":
    main()
