from runners.tasks import TASKS, task


@task("closeness", scores={"nearness": "higher", "length": "lower"})
class Closeness(TASKS["arithmetic"]):
    def score(self, output, reference):
        digits = "".join(sign for sign in output.rpartition(":")[2] if sign.isdigit())
        return {"nearness": 1 / (1 + abs(int(digits or 0) - reference)), "length": len(output)}
