"""What a spawned Python finds first on its PYTHONPATH. It may be any Python, with or without profspec."""

if __name__ == "sitecustomize":
    import os
    import sys

    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    sys.path_importer_cache.pop(here, None)
    handed = os.environ.pop("_PROFSPEC_ORDERS", "")
    own_path = [entry for entry in os.environ.get("PYTHONPATH", "").split(":") if entry != here]
    if own_path or handed[:1] == "1":
        os.environ["PYTHONPATH"] = ":".join(own_path)
    else:
        os.environ.pop("PYTHONPATH", None)

    loaded = set(sys.modules)
    try:
        from profspec.capture.children.arrival import arrive

        arrive(handed[1:], loaded)
    except KeyboardInterrupt:
        import signal

        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
    except Exception:
        pass  # The parent has recorded this child, so health names it.

    # Python 2 would clear the module's names as soon as nothing held it.
    this_module = sys.modules.pop(__name__)
    __import__(__name__)
