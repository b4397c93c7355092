"""Any generative task of lm-evaluation-harness, asked and scored by that library's own code."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import NonNegativeInt, model_validator

from runners.common.errors import InputError, RunError, suggest
from runners.common.records import NamedScore
from runners.common.tables import as_json
from runners.models.tokenizer import Tokenizer
from runners.tasks import harness_library as library
from runners.tasks.base import Example, Splits, Task, Verdict, task

log = logging.getLogger(__name__)
_LENGTH_NAMES = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_MOST_TO_SEARCH = 1000  # the library takes milliseconds to build each prompt
_CORPUS_METRICS = ("bleu", "chrf", "ter", "f1", "mcc")
_MEANS = ("mean", "nanmean")


@dataclass(frozen=True)
class _Reading:
    """One of the task's metrics, after one of its filters."""

    metric: str
    filter: str
    is_mean: bool
    score: NamedScore


@task("lm_eval")
class LmEval(Task):
    """A generative task of lm-evaluation-harness, with its prompts, stops, filters and metrics."""

    task: str
    """Required: a name in its catalogue, such as gsm8k_cot, or the path of a task's YAML file."""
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

    file_endings: ClassVar[Mapping[str, tuple[str, ...]]] = {"task": library.YAML_ENDINGS}
    outside_protocol = Task.outside_protocol | {
        "include_path",
        "metric",
        "filter",
        "allow_code_execution",
    }

    @model_validator(mode="after")
    def _take_the_tasks_settings(self) -> Self:
        config = self._config
        if not isinstance(config.get("task"), str) or "group" in config:
            raise ValueError(f"'{self.task}' is a group. Name one of its tasks.")
        if (kind := config.get("output_type", "generate_until")) != "generate_until":
            raise ValueError(f"'{self.task}' is a {kind} task. Only generate_until tasks decode.")
        if config.get("repeats", 1) > 1:
            raise ValueError(f"'{self.task}' scores several samples at once, which we cannot.")
        if config.get("doc_to_image") or config.get("doc_to_audio"):
            raise ValueError(f"'{self.task}' needs a model that takes images or audio.")
        given = config.get("generation_kwargs") or {}
        length = next(filter(None, map(given.get, _LENGTH_NAMES)), None)
        if length and "gen_length" not in self.model_fields_set:
            self.__dict__["gen_length"] = int(length)  # the model is frozen
        if any(entry["metric"] == "bypass" for entry in config.get("metric_list") or ()):
            raise ValueError(f"'{self.task}' has no metric of its own.")
        self.named_scores()  # refuses a metric or filter that it lacks
        return self

    @property
    def stops(self) -> tuple[str, ...]:
        delimiter = self._config.get("fewshot_delimiter", "\n\n")
        until = (self._config.get("generation_kwargs") or {}).get("until", [delimiter])
        return tuple(stop for stop in ([until] if isinstance(until, str) else until or ()) if stop)

    def protocol(self) -> dict[str, Any]:
        return super().protocol() | {"task": self._config["task"], "shots": self._shots}

    def scorer_version(self) -> str:
        chosen = ",".join(reading.score.name for reading in self._readings)
        return f"{super().scorer_version()}/{library.definition_digest(self._file)}/{chosen}"

    def named_scores(self) -> Sequence[NamedScore]:
        scores = [reading.score for reading in self._readings]
        return scores if len(scores) > 1 or scores[0].better == "lower" else ()

    def accuracy_label(self) -> str | None:
        return self._readings[0].score.label

    def check_can_score(self) -> None:
        if self._config.get("unsafe_code") and not self.allow_code_execution:
            raise InputError(
                f"lm-eval scores '{self.task}' by running code that the model wrote, with no "
                "sandbox. To allow that, add --set task.allow_code_execution=true."
            )

    def load(self) -> Splits:
        built = self._built
        if (self._config.get("generation_kwargs") or {}).get("do_sample"):
            log.warning(
                "'%s' samples its answers. Here each sampler's temperature does.", self.task
            )
        if pooled := dict.fromkeys(r.metric for r in self._readings if not r.is_mean):
            log.warning(
                "lm-eval pools %s over the whole set. Here each example is scored alone, "
                "and the mean of those is not its figure.",
                ", ".join(pooled),
            )
        with library.blamed(self._file), library.seeded():
            built.set_fewshot_seed(library.SHOT_SEED)
            test = self._examples("test", built.eval_docs)
            spare = []
            if built.has_test_docs() and built.has_validation_docs():
                spare = built.validation_docs()
            elif built.has_training_docs():
                spare = built.training_docs()
            # A training row may draw itself as a shot, with its answer.
            tested = {built.doc_to_text(example.reference) for example in test}
            train = [
                example
                for example in self._examples("train", islice(spare, _MOST_TO_SEARCH))
                if (asked := built.doc_to_text(example.reference)) not in tested
                and _text_of(example).count(asked) < 2
            ]
        return Splits.of(test, train)

    def load_for_tokenizer(self, tokenizer: Tokenizer) -> Splits:
        self.__dict__["_drops_first_space"] = tokenizer.drops_first_space  # the model is frozen
        return self.load()

    def score(self, output: str, reference: Any) -> Verdict:
        """Score an output against the task's document, which is the reference."""
        from lm_eval.api.instance import Instance

        self.check_can_score()
        if self.__dict__.get("_drops_first_space"):  # lm-eval decodes an answer on its own.
            output = output.removeprefix(" ")
        request = Instance("generate_until", reference, (), idx=0, resps=[output])
        found, scores = {}, {}
        for ensemble in self._built._filters:
            if any(reading.filter == ensemble.name for reading in self._readings):
                ensemble.apply([request])
                filtered = [request.filtered_resps[ensemble.name]]
                found[ensemble.name] = self._built.process_results(reference, filtered)
        for reading in self._readings:
            results = found[reading.filter]
            is_only = len(results) == 1 == len(self._config.get("metric_list") or ())
            value = next(iter(results.values())) if is_only else results.get(reading.metric)
            if value is not None and not reading.is_mean:
                value = self._built.aggregation()[reading.metric]([value])
            if value is None or isinstance(value, list | tuple | dict | str):
                raise RunError(
                    f"lm-eval gave no number for '{reading.metric}'. "
                    f"Set task.metric to one of: {', '.join(results)}."
                )
            scores[reading.score.name] = float(value)
        return scores if self.named_scores() else next(iter(scores.values()))

    @cached_property
    def _file(self) -> Path:
        return library.find_file(self.task, self.include_path)

    @cached_property
    def _config(self) -> dict[str, Any]:
        return library.read_config(self._file)

    @cached_property
    def _built(self) -> Any:
        return library.build_task(self._file)

    @property
    def _shots(self) -> int:
        """As in the library, a task that sets 0 shots keeps them."""
        own = self._config.get("num_fewshot")
        if own == 0 and self.shots:
            raise InputError(f"'{self.task}' fixes its shots at 0, so leave out task.shots.")
        return int(own or 0) if self.shots is None else self.shots

    @cached_property
    def _readings(self) -> list[_Reading]:
        filters = [entry["name"] for entry in self._config.get("filter_list") or [{"name": "none"}]]
        if self.filter and self.filter not in filters:
            raise InputError(f"Unknown filter '{self.filter}'. {suggest(self.filter, filters)}")
        readings = []
        for metric, (higher, is_mean) in self._metrics().items():
            for chosen in [self.filter] if self.filter else filters:
                label = metric if is_mean else f"{metric} per example"
                label += f", {chosen}" if len(filters) > 1 else ""
                name = re.sub(r"[^a-z0-9]+", "_", label.lower()).strip("_")
                score = NamedScore(name, label, better="higher" if higher else "lower")
                readings.append(_Reading(metric, chosen, is_mean, score))
        return readings

    def _metrics(self) -> dict[str, tuple[bool, bool]]:
        """Return for each chosen metric, whether higher is better and whether it is a mean.

        One that is no mean, as corpus BLEU, is taken only on request or for want of another.
        """
        listed = {}
        for entry in self._config.get("metric_list") or [{"metric": "exact_match"}]:
            name = str(entry["metric"]).rpartition(".")[2]
            is_mean = (
                entry.get("aggregation", name if name in _CORPUS_METRICS else "mean") in _MEANS
            )
            listed[name] = bool(entry.get("higher_is_better", name != "ter")), is_mean
        if self.metric and self.metric not in listed and not self._config.get("process_results"):
            raise InputError(f"Unknown metric '{self.metric}'. {suggest(self.metric, listed)}")
        if self.metric:
            return {self.metric: listed.get(self.metric, (True, True))}
        return {name: kind for name, kind in listed.items() if kind[1]} or listed

    def _examples(self, split: str, documents: Iterable[dict[str, Any]]) -> list[Example]:
        examples = []
        for number, document in enumerate(documents):
            asked = self._built.fewshot_context(
                document,
                self._shots,
                apply_chat_template=bool(self.chat),
                fewshot_as_multiturn=True,
                chat_template=lambda turns, **_: turns,
                gen_prefix=self._built.doc_to_prefix(document),
            )
            turns = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
            reference = as_json(document)
            data = {k: v for k, v in reference.items() if not isinstance(v, list | dict)}
            examples.append(Example.of_chat(f"{split}/{number}", turns, reference, data))
        return examples


def _text_of(example: Example) -> str:
    return "".join(turn["content"] for turn in example.messages or ()) or example.prompt
