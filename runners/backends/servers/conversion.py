"""Writes a Llama, Qwen2 or Qwen3 checkpoint as a GGUF file, with every weight unchanged."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from runners.common.errors import InputError
from runners.models.checkpoint import Checkpoint
from runners.models.model import special_token_ids
from runners.models.tokenizer import Tokenizer, quiet_transformers

VERSION = 1
"""Raise it, and the version of the sampler, when the same checkpoint gives another file."""
_ARCHITECTURES = {
    "LlamaForCausalLM": "llama",
    "Qwen2ForCausalLM": "qwen2",
    "Qwen3ForCausalLM": "qwen3",
}
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_PRE_TOKENIZERS = {
    ("bytes and words",): "gpt-2",
    ("digits", "bytes and words"): "smollm",
    (_WORDS.replace("DIGITS", r"\p{N}{1,3}"), "bytes"): "llama-bpe",
    (_WORDS.replace("DIGITS", r"\p{N}"), "bytes"): "qwen2",
}
"""llama.cpp's name for each sequence of steps that splits a text before BPE."""
_END_KEYS = ("eos", "eot", "eom")
_TYPES = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}


class Conversion:
    """Constructing it refuses, without reading any weights, what cannot be converted exactly."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        from transformers import AutoConfig

        self._checkpoint = checkpoint
        saved = checkpoint.read_json("config.json", optional=True)
        kind = (saved.get("architectures") or ["model with no config.json"])[0]
        if kind not in _ARCHITECTURES:
            raise self._refusal(f"it is a {kind}, and not a {' or '.join(_ARCHITECTURES)}")
        self._architecture = _ARCHITECTURES[kind]
        with quiet_transformers():
            self._config: Any = AutoConfig.from_pretrained(
                checkpoint.folder, trust_remote_code=False
            )
        config, rope = self._config, self._config.rope_parameters
        self._head = getattr(config, "head_dim", None) or (
            config.hidden_size // config.num_attention_heads
        )
        ropes = ("default", "llama3") if self._architecture == "llama" else ("default",)
        obstacles = {
            "it has code of its own": saved.get("auto_map"),
            "its weights are already quantized": saved.get("quantization_config"),
            f"its activation is {config.hidden_act}": config.hidden_act != "silu",
            f"its rope_type is {rope['rope_type']}": rope["rope_type"] not in ropes,
            "it rotates part of each head": rope.get("partial_rotary_factor", 1) != 1,
            "it has a sliding window": getattr(config, "sliding_window", None),
            "it has biases": saved.get("attention_bias") or saved.get("mlp_bias"),
        }
        if reason := next((reason for reason, applies in obstacles.items() if applies), None):
            raise self._refusal(reason)
        if not (tokenizer := Tokenizer.load(checkpoint, "AutoTokenizer")):
            raise self._refusal("it has no tokenizer.json")
        self._tokenizer = tokenizer
        self._vocabulary = json.loads(tokenizer.backend.backend_tokenizer.to_str())
        steps = tuple(_steps(self._vocabulary["pre_tokenizer"] or {}))
        if self._vocabulary["model"]["type"] != "BPE" or steps not in _PRE_TOKENIZERS:
            raise self._refusal("its tokenizer is not the byte-level BPE of a family that we know")
        self._pre_tokenizer = _PRE_TOKENIZERS[steps]
        ends = special_token_ids("eos_token_id", checkpoint, tokenizer, config.vocab_size)
        self._ends = list(dict.fromkeys([ends[-1], *ends]))
        if len(self._ends) > len(_END_KEYS):
            raise self._refusal(f"it has over {len(_END_KEYS)} tokens that end an answer")

    def write(self, path: Path) -> None:
        import gguf

        writer = gguf.GGUFWriter(path, self._architecture)
        self._describe_network(writer)
        self._describe_tokenizer(writer)
        # The file lists every tensor before it holds any, and only one is in memory at a time.
        for name, tensor in self._tensors():
            kind = gguf.GGMLQuantizationType[_TYPES[tensor.dtype]]
            array = _as_array(tensor)
            writer.add_tensor_info(name, array.shape, array.dtype, array.nbytes, kind)
            if name == "token_embd.weight":
                prefix = "ALL" if tensor.dtype == torch.float32 else "MOSTLY"
                writer.add_file_type(gguf.LlamaFileType[f"{prefix}_{kind.name}"])
        try:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for _, tensor in self._tensors():
                writer.write_tensor_data(_as_array(tensor))
        finally:
            writer.close()

    def _describe_network(self, writer: Any) -> None:
        config = self._config
        writer.add_block_count(config.num_hidden_layers)
        writer.add_context_length(config.max_position_embeddings)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count(config.num_attention_heads)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_key_length(self._head)
        writer.add_value_length(self._head)
        writer.add_rope_dimension_count(self._head)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)

    def _describe_tokenizer(self, writer: Any) -> None:
        from gguf import TokenType

        backend, numbers = self._tokenizer.backend, range(self._config.vocab_size)
        tokens = {number: token for token, number in backend.get_vocab().items()}
        kinds = dict.fromkeys(tokens, TokenType.NORMAL)
        for number, token in backend.added_tokens_decoder.items():
            kinds[number] = TokenType.CONTROL if token.special else TokenType.USER_DEFINED
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self._pre_tokenizer)
        writer.add_token_list([tokens.get(n, f"[PAD{n}]") for n in numbers])
        writer.add_token_types([kinds.get(n, TokenType.UNUSED) for n in numbers])
        # llama.cpp insists on a merge. A vocabulary with none gets one that can never apply.
        merges = self._vocabulary["model"]["merges"] or [("[none]", "[none]")]
        writer.add_token_merges([" ".join(pair) for pair in merges])
        for key, token in zip(_END_KEYS, self._ends, strict=False):
            getattr(writer, f"add_{key}_token_id")(token)
        # Left unset, it would be token 11, which some of llama.cpp then treats as special.
        bos = backend.bos_token_id
        writer.add_bos_token_id(self._ends[0] if bos is None else bos)
        opens = bos is not None and backend.encode("a")[0] == bos
        writer.add_add_bos_token(opens or self._tokenizer.adds_opening(chat=False))
        if isinstance(backend.chat_template, str):
            writer.add_chat_template(backend.chat_template)

    def _tensors(self) -> Iterator[tuple[str, Tensor]]:
        import gguf

        config = self._config
        family = gguf.MODEL_ARCH[self._architecture.upper()]
        names = gguf.get_tensor_name_map(family, config.num_hidden_layers)
        if config.rope_parameters["rope_type"] == "llama3":
            yield "rope_freqs.weight", self._rope_divisors()
        for path in self._checkpoint.weight_files():
            with safe_open(path, "pt") as file:
                for saved in file.keys():  # noqa: SIM118
                    is_tied = saved == "lm_head.weight" and config.tie_word_embeddings
                    if is_tied or saved.endswith("rotary_emb.inv_freq"):
                        continue
                    name, tensor = (
                        names.get_name(saved, (".weight", ".bias")),
                        file.get_tensor(saved),
                    )
                    if name is None or tensor.dtype not in _TYPES:
                        raise self._refusal(f"llama.cpp has no place for its tensor {saved}")
                    if self._architecture == "llama" and (".attn_q." in name or ".attn_k." in name):
                        # It rotates neighbouring rows together, where transformers pairs halves.
                        halves = tensor.view(-1, 2, self._head // 2, tensor.shape[1])
                        tensor = halves.transpose(1, 2).reshape(tensor.shape)
                    yield name, tensor.float() if tensor.ndim == 1 else tensor

    def _rope_divisors(self) -> Tensor:
        from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

        exponents = torch.arange(0, self._head, 2, device="cpu") / self._head
        plain = self._config.rope_parameters["rope_theta"] ** -exponents
        divisors: Tensor = plain / ROPE_INIT_FUNCTIONS["llama3"](self._config)[0]
        return divisors

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"'{self._checkpoint.source}' cannot be converted for llama.cpp here: {reason}. Make a "
            "GGUF file with llama.cpp's convert_hf_to_gguf.py, or download one, and give it as the "
            "space's model or as --model."
        )


def _steps(splitter: dict[str, Any]) -> Iterator[str]:
    match splitter:
        case {"type": "Sequence", "pretokenizers": parts}:
            yield from (step for part in parts for step in _steps(part))
        case {"type": "ByteLevel", "add_prefix_space": False, "use_regex": splits_words}:
            yield "bytes and words" if splits_words else "bytes"
        case {"type": "Digits", "individual_digits": True}:
            yield "digits"
        case {"type": "Split", "pattern": {"Regex": pattern}}:
            yield pattern
        case _:
            yield "unknown"


def _as_array(tensor: Tensor) -> Any:
    """NumPy has no bfloat16, so its bits go as integers."""
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
