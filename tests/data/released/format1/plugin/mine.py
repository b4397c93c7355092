from runners.samplers import BlockSettings, rules, sampler
from runners.tasks import TASKS, Splits, Task, task


class BarSettings(BlockSettings):
    height: float = 0.9
    unused: int = 0


@sampler("bar", BarSettings)
def decode(canvas, settings):
    for block in canvas.blocks(settings.block_size):
        while canvas.has_masks(block):
            guess = canvas.predict(canvas.full_pass(block), settings.temperature)
            chosen = rules.above_threshold(guess.confidence, canvas.masked(block), settings.height)
            canvas.commit(block, chosen, guess)


@task("short_chains")
class ShortChains(Task):
    lines: int = 7

    def load(self):
        examples = TASKS["arithmetic"](problems=100).load().test
        return Splits.of(e for e in examples if e.prompt.count("\n") <= self.lines)

    def score(self, output, reference):
        return f"Answer: {reference:02}" in output
