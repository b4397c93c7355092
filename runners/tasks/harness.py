"""A generative task or group of lm-evaluation-harness, asked and scored by that library's code."""

import json
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import NonNegativeInt, model_validator

from runners.common.aggregation import REPORTED, SUBTASK, SUBTASK_SIZE
from runners.common.errors import InputError
from runners.common.records import NamedScore
from runners.common.stops import first_stop
from runners.common.tables import as_json
from runners.models.tokenizer import Tokenizer
from runners.tasks import harness_library as library
from runners.tasks.base import Example, Splits, Task, Verdict, task
from runners.tasks.harness_library import Config
from runners.tasks.harness_metrics import Reading, list_readings, read_scores

log = logging.getLogger(__name__)
_LENGTH_NAMES = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_MOST_TO_SEARCH = 1000  # the library takes milliseconds to build each prompt
_GROUP_VERSION = 2
"""Raise it when a group stores something else for a row."""


@task("lm_eval")
class LmEval(Task):
    """A generative task or group of lm-evaluation-harness, with its prompts and metrics."""

    task: str
    """Required: a name in its catalogue, such as gsm8k_cot or bbh, or the path of a YAML file."""
    include_path: Path | None = None
    """A folder of your own task files."""
    shots: NonNegativeInt | None = None
    """Its num_fewshot. Default: the task's."""
    chat: bool | None = False
    """Its apply_chat_template, with each shot as a turn."""
    metric: str | None = None
    """Score by this metric alone. Default: by all, and the first is `accuracy`."""
    filter: str | None = None
    """Score after this filter alone. Default: after each."""
    allow_code_execution: bool = False
    """Its confirm_run_unsafe_code. The library runs such code itself, outside our sandbox."""

    skips_rows = True
    decodes_answer_alone = True
    file_endings: ClassVar[Mapping[str, tuple[str, ...]]] = {"task": library.YAML_ENDINGS}
    outside_protocol = Task.outside_protocol | {
        "include_path",
        "metric",
        "filter",
        "allow_code_execution",
    }

    @model_validator(mode="after")
    def _take_the_tasks_settings(self) -> Self:
        for config in self._members:
            _check_generative(config)
        if "gen_length" not in self.model_fields_set:
            lengths = {_length(config) or self.gen_length for config in self._members}
            if len(lengths) > 1:
                raise ValueError(
                    f"The tasks of '{self.task}' allow from {min(lengths)} to {max(lengths)} new "
                    "tokens, and a setting has one length. Set task.gen_length, or name one task."
                )
            self.__dict__["gen_length"] = lengths.pop()  # the model is frozen
        self.named_scores()  # refuses a metric or filter that it lacks
        return self

    @property
    def stops(self) -> tuple[str, ...]:
        """Those that all of a group's tasks have. Any others are applied before scoring."""
        first, *others = map(_stops, self._members)
        return tuple(stop for stop in first if all(stop in other for other in others))

    @property
    def drops_first_space(self) -> bool:
        return bool(self.__dict__.get("_drops_first_space"))

    def protocol(self) -> dict[str, Any]:
        shots = set(map(self._shots, self._members))
        shared = shots.pop() if len(shots) == 1 else self.shots
        return super().protocol() | {"task": self._definition.name, "shots": shared}

    def scorer_version(self) -> str:
        chosen = ",".join(reading.score.name for reading in self._readings)
        version = f"{super().scorer_version()}/{self._definition.digest()}/{chosen}"
        return f"{version}/{_GROUP_VERSION}" if self._is_group else version

    def named_scores(self) -> Sequence[NamedScore]:
        first, *others = scores = [reading.score for reading in self._readings]
        is_plain = first.better == "higher" and first.aggregation.is_mean and not self._is_group
        return () if is_plain and not others else scores

    def accuracy_label(self) -> str | None:
        return self._readings[0].score.label

    def check_can_score(self) -> None:
        is_unsafe = any(config.get("unsafe_code") for config in self._members)
        if is_unsafe and not self.allow_code_execution:
            raise InputError(
                f"lm-eval scores '{self.task}' by running code that the model wrote, with no "
                "sandbox. To allow that, add --set task.allow_code_execution=true."
            )

    def load(self) -> Splits:
        if any(_generation(config).get("do_sample") for config in self._members):
            log.warning(
                "'%s' samples its answers. Here each sampler's temperature does.", self.task
            )
        group = self._definition.group
        if group is not None and not group.get("aggregate_metric_list"):
            log.info("'%s' has no figure of its own, so its tasks count by size.", self.task)
        tasks = self._built
        with library.blamed(self.task), library.seeded():
            tests = []
            for member, built in enumerate(tasks):
                built.set_fewshot_seed(library.SHOT_SEED)
                tests.append(self._examples(member, "test", built.eval_docs))
            share = _MOST_TO_SEARCH / max(sum(map(len, tests)), 1)
            trains = [
                self._spare_examples(member, test, math.ceil(share * len(test) - 1e-9))
                for member, test in enumerate(tests)
            ]
        # A search on only some of a group's tasks would choose for the wrong mixture.
        return Splits.of(_interleaved(tests), _interleaved(trains) if all(trains) else ())

    def load_for_tokenizer(self, tokenizer: Tokenizer) -> Splits:
        self.__dict__["_drops_first_space"] = tokenizer.drops_first_space  # the model is frozen
        unshared = {stop for config in self._members for stop in _stops(config)} - {*self.stops}
        special = {*tokenizer.backend.all_special_tokens} | {
            token.content
            for token in tokenizer.backend.added_tokens_decoder.values()
            if token.special
        }
        if hidden := unshared & special - {tokenizer.backend.eos_token}:
            raise InputError(
                f"Only some tasks of '{self.task}' stop at the special token {min(hidden)}, which "
                "an output's text does not keep. Add it to every task's `until`, or name one task."
            )
        return self.load()

    def score(self, output: str, reference: Any) -> Verdict:
        """Score an output against the task's document, which is the reference.

        In a group, the reference is a dict of the `task`'s name and the `document`.
        """
        from lm_eval.api.instance import Instance

        self.check_can_score()
        names = [config["task"] for config in self._members]
        member = names.index(reference["task"]) if self._is_group else 0
        config, built = self._members[member], self._built[member]
        document = self._document(reference)
        answer = output[: first_stop(output, _stops(config))]
        request, results = Instance("generate_until", document, (), idx=0, resps=[answer]), {}
        for ensemble in built._filters:
            # Every metric and filter of a task bears on its weight in a group.
            if self._is_group or any(own.filter == ensemble.name for own in self._readings):
                ensemble.apply([request])
                filtered = [request.filtered_resps[ensemble.name]]
                results[ensemble.name] = built.process_results(document, filtered)
        scores = read_scores(self._readings, config, results)
        if self._is_group:
            reported = [f"{metric},{name}" for name, found in results.items() for metric in found]
            scores.pooled[SUBTASK], scores.pooled[SUBTASK_SIZE] = member, self._sizes[member]
            scores.pooled[REPORTED] = json.dumps(reported)
        return scores if self.named_scores() else next(iter(scores.values()))

    @cached_property
    def _definition(self) -> library.Definition:
        return library.read_definition(self.task, self.include_path)

    @property
    def _members(self) -> Sequence[Config]:
        return self._definition.members

    @property
    def _is_group(self) -> bool:
        return self._definition.group is not None

    @cached_property
    def _built(self) -> list[Any]:
        return library.build_tasks(self.task, self.include_path)

    @cached_property
    def _sizes(self) -> list[int]:
        with library.blamed(self.task), library.seeded():
            return [len(built.eval_docs) for built in self._built]

    @cached_property
    def _readings(self) -> list[Reading]:
        return list_readings(self._definition, self.metric, self.filter)

    def _shots(self, config: Config) -> int:
        """As in the library, a task that sets 0 shots keeps them."""
        own = config.get("num_fewshot")
        if self.shots and all(member.get("num_fewshot") == 0 for member in self._members):
            raise InputError(f"'{self.task}' fixes its shots at 0, so leave out task.shots.")
        return int(own or 0) if self.shots is None or own == 0 else self.shots

    def _document(self, reference: Any) -> Any:
        return reference["document"] if self._is_group else reference

    def _spare_examples(self, member: int, test: Sequence[Example], most: int) -> list[Example]:
        """Return examples to search on, from a task's validation or training split."""
        built, spare = self._built[member], []
        if built.has_test_docs() and built.has_validation_docs():
            spare = built.validation_docs()
        elif built.has_training_docs():
            spare = built.training_docs()
        # A training row may draw itself as a shot, with its answer.
        tested = {built.doc_to_text(self._document(example.reference)) for example in test}
        return [
            example
            for example in self._examples(member, "train", islice(spare, most))
            if (asked := built.doc_to_text(self._document(example.reference))) not in tested
            and _text_of(example).count(asked) < 2
        ]

    def _examples(self, member: int, split: str, documents: Iterable[Config]) -> list[Example]:
        config, built, examples = self._members[member], self._built[member], []
        shots = self._shots(config)
        for number, document in enumerate(documents):
            asked = built.fewshot_context(
                document,
                shots,
                apply_chat_template=bool(self.chat),
                fewshot_as_multiturn=True,
                chat_template=lambda turns, **_: turns,
                gen_prefix=built.doc_to_prefix(document),
            )
            turns = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
            name, reference = f"{split}/{number}", as_json(document)
            data = {k: v for k, v in reference.items() if not isinstance(v, list | dict)}
            if self._is_group:
                name, data = f"{config['task']}/{name}", data | {SUBTASK: config["task"]}
                reference = {"task": config["task"], "document": reference}
            examples.append(Example.of_chat(name, turns, reference, data))
        return examples


def _check_generative(config: Config) -> None:
    name = config.get("task")
    if not isinstance(name, str):
        raise ValueError("The file names no task, and no group.")
    if (kind := config.get("output_type", "generate_until")) != "generate_until":
        raise ValueError(f"'{name}' is a {kind} task. Only generate_until tasks decode.")
    if config.get("repeats", 1) > 1:
        raise ValueError(f"'{name}' scores several samples at once, which we cannot.")
    if config.get("doc_to_image") or config.get("doc_to_audio"):
        raise ValueError(f"'{name}' needs a model that takes images or audio.")
    if any(entry["metric"] == "bypass" for entry in config.get("metric_list") or ()):
        raise ValueError(f"'{name}' has no metric of its own.")


def _generation(config: Config) -> Config:
    return config.get("generation_kwargs") or {}


def _length(config: Config) -> int | None:
    return next(map(int, filter(None, map(_generation(config).get, _LENGTH_NAMES))), None)


def _stops(config: Config) -> tuple[str, ...]:
    until = _generation(config).get("until", [config.get("fewshot_delimiter", "\n\n")])
    return tuple(stop for stop in ([until] if isinstance(until, str) else until or ()) if stop)


def _interleaved(tasks: Sequence[Sequence[Example]]) -> list[Example]:
    """Merge the tasks' examples, so that any first so many hold each task in proportion."""
    placed = [((n + 0.5) / len(own), example) for own in tasks for n, example in enumerate(own)]
    return [example for _, example in sorted(placed, key=lambda pair: pair[0])]


def _text_of(example: Example) -> str:
    return "".join(turn["content"] for turn in example.messages or ()) or example.prompt
