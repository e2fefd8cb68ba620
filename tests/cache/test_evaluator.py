"""One tenant's costly expressions are not ahead of another's."""

import asyncio

from deletionguard.cache.evaluator import EvaluationError, Evaluator


def target_in(namespace):
    return {"target": {"metadata": {"namespace": namespace}}, "request": {}}


def test_a_cheap_expression_does_not_wait_for_a_neighbours_thirty_heavy_ones():
    async def scenario():
        evaluator, ended = Evaluator(), []

        async def evaluate(namespace, expression):
            try:
                await evaluator.evaluate("when", expression, target_in(namespace))
            except EvaluationError:
                assert namespace == "noisy"
            ended.append(namespace)

        loops = "[1,2,3,4,5,6,7,8,9]"
        heavy = (
            "['xxxxxxxxxxxxxxxx']" + ".map(s, s + s)" * 20 + f".all(s, {loops}.all(n, !s.matches('(x|y)*z')))"
        )
        noisy = [asyncio.create_task(evaluate("noisy", f"{heavy} || {index} < 0")) for index in range(30)]
        await asyncio.sleep(0)
        await evaluate("quiet", "true")
        for task in noisy:
            task.cancel()
        await asyncio.gather(*noisy, return_exceptions=True)
        await evaluator.close()
        return ended

    assert asyncio.run(scenario()).index("quiet") < 10
