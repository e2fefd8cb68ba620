"""The process that evaluates CEL: one JSON question a line in, one answer and its CPU time a line out."""

import sys
import time

import orjson

_MEMORY = 256 * 2**20


def _limit_memory() -> None:
    """Elsewhere only the plugin's `drill` runs this process, and the time limit has to do."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def main() -> None:
    _limit_memory()
    try:
        from deletionguard.cache import expressions
    except ImportError as error:  # Such as a base image without libstdc++.
        print(" ".join(str(error).split()), flush=True)
        return
    print("ready", flush=True)
    for line in sys.stdin.buffer:
        use, expression, data = orjson.loads(line)
        answer: bool | str = True
        began = time.process_time()
        try:
            expressions.compiled(use, expression)
            if data is not None:
                answer = expressions.evaluate(use, expression, data)
        except expressions.ExpressionError as error:
            answer = str(error)
        sys.stdout.buffer.write(orjson.dumps([answer, time.process_time() - began]) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
