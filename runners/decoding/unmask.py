"""The one loop of the methods that fill a canvas window by window."""

from runners.decoding.canvas import Canvas
from runners.decoding.pieces import Cache, Order, Rule
from runners.decoding.step import Step, Window


def unmask(
    canvas: Canvas,
    order: Order,
    cache: Cache,
    rule: Rule,
    temperature: float = 0.0,
    early_stop: bool = False,
) -> None:
    """Decode the answer by repeated forward passes, one span of positions after another.

    `order` chooses the spans, `cache` chooses the tokens that each pass computes again, and `rule`
    chooses the tokens to commit. All three keep state, so each decode needs new ones.
    """
    for piece in (order, cache, rule):
        piece.start(canvas)
        for extra in piece.declared_extras:
            canvas.report(extra.name, 0)
    for number, given in enumerate(order.windows(canvas)):
        window = (
            Window(slice(*given.indices(canvas.gen_length)[:2]))
            if isinstance(given, slice)
            else given
        )
        if early_stop and number:
            canvas.pad_complete_answers([start for start, _ in window.of_rows(len(canvas.answer))])
        step = Step(canvas, window, temperature)
        while rule.select_active_rows(step):
            rule.run_pass(step, cache)
            if step.index == 0:
                step = order.adjust_window(step)
            rule.apply(step)
            step = Step(canvas, step.window, temperature, previous=step)
