"""The two kinds of failure that users are shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from traceback import walk_tb

from runners.common.digests import PLUGIN_STAMP

# What the papers' scripts, lm-eval and transformers call our keys. The nearest spelling is often
# another key altogether: block_length is nearer to gen_length than to block_size.
_PUBLISHED_NAMES = {
    theirs: ours
    for ours, names in {
        "block_size": "block_length block_len",
        "gen_length": "max_new_tokens max_gen_toks max_tokens max_out_len generation_length",
        "steps": "diffusion_steps denoising_steps num_steps sampling_steps num_inference_steps",
        "cfg_scale": "cfg cfg_weight guidance_scale",
        "cache": "use_cache dual_cache prefix_cache",
        "threshold": "confidence_threshold conf_threshold",
        "remasking": "remasking_strategy remask_strategy",
        "tree_size": "total_token",
        "task.shots": "num_fewshot fewshot few_shot n_shot num_shots",
        "task.chat": "apply_chat_template use_chat_template",
        "task.samples": "num_return_sequences n_samples num_samples repeats",
        "task.thinking": "enable_thinking",
        "task.allow_code_execution": "confirm_run_unsafe_code",
        "model.path": "pretrained model_path model_name model_name_or_path",
        "model.dtype": "torch_dtype",
        "search.examples": "limit max_samples",
        "search.trials": "n_trials",
        "workers.batch_size": "batch_size",
    }.items()
    for theirs in names.split()
}


class InputError(ValueError):
    """The user asked for something that cannot be done. The message names the cause."""


class RunError(RuntimeError):
    """The input was valid, but the work failed."""


def describe_error(error: BaseException) -> str:
    """Describe an exception in one line, with the place in the user's code that raised it."""
    text = str(error)
    if not isinstance(error, InputError | RunError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    for frame, line in reversed(list(walk_tb(error.__traceback__))):
        if PLUGIN_STAMP in frame.f_globals or frame.f_globals.get("__name__") == "__main__":
            text = f"{frame.f_code.co_filename}:{line}: {text}"
            break
    package = str(getattr(error, "name", "")).split(".")[0]
    if isinstance(error, ImportError) and package in ("search", "runners", "dashboards"):
        text += (
            f". Here `{package}` is always dllm-search's own package. "
            "If you meant one of yours, give it another name."
        )
    return text


def suggest(name: object, valid: Iterable[object]) -> str:
    """Return a sentence that offers the nearest valid name, or all of them if none is near."""
    names = [str(option) for option in valid]
    if ours := _PUBLISHED_NAMES.get(str(name).lower().replace("-", "_")):
        if (key := ours.rpartition(".")[2]) in names:
            return f"Did you mean '{key}'?"
        return (
            f"Our name for it is '{ours}', which is no key here. Choose from: {', '.join(names)}."
        )
    nearest = get_close_matches(str(name).lower(), names, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}."
