"""The hand-over folder's package `sitecustomize`, which Python imports before the program.

Any Python that the command starts runs this, so it keeps to syntax and modules that all of them have.
"""

if __name__ == "sitecustomize":
    import gc
    import os
    import sys

    folder = os.path.dirname(os.path.dirname(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    sys.path_importer_cache.pop(folder, None)
    modules_before = set(sys.modules)
    try:
        # Imports make little garbage, and looking for it would be a tenth of their time.
        collecting = gc.isenabled()
        gc.disable()
        try:
            from profspec.capture.launch.attach import attach

            attach(folder, modules_before)
        finally:
            if hasattr(gc, "freeze") and not gc.get_freeze_count():
                # This makes them all old, or the program's first collection would be of our objects.
                gc.freeze()
                gc.unfreeze()
            if collecting:
                gc.enable()
    except KeyboardInterrupt:
        # Out of `site`, it would be reported as a fatal error of the interpreter.
        import signal

        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
    except Exception as error:
        # It runs untouched. If it is only a wrapper, a Python that it starts can still attach.
        try:
            pipe = os.open(os.path.join(folder, "messages"), os.O_WRONLY | os.O_NONBLOCK)
            cause = " cannot import profspec (" + str(error) + "); install it for that interpreter"
            message = "unable " + sys.executable + cause + "\0"
            os.write(pipe, message.encode("utf-8", "replace"))
            os.close(pipe)
        except (OSError, UnicodeError):
            pass

    # Give way to the program's own. If it has none, `site` expects the ImportError that this raises.
    this_module = sys.modules.pop(__name__)
    __import__(__name__)
