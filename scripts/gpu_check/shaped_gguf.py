"""shaped_gguf.py SHAPE MIX FILE: writes a GGUF file of Qwen3 or Qwen3.5 with random weights.

SHAPE is a JSON object with the fields of `Shape`. Quantising a large model takes minutes, so the
blocks are drawn as random bits with fixed scales, and each tensor repeats a pool of them. Writing
the file then costs only the copy. Reprise and llama.cpp both load it.
"""

import ctypes
import functools
import json
import math
import mmap
import random
import string
import struct
import sys
from array import array
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, islice, product

MIXES = ("BF16", "Q8_0", "Q4_K_M", "MXFP4")  # MXFP4 is for experts, beside BF16.
# GGUF has no FP8, so this mix can be counted but not written. Its embedding and head are BF16.
FP8_MIX = "FP8"
ALIGNMENT = 32
DELTA_HEAD_SIZE = 128
# A prime above any tensor's number of rows, so that no two rows of a tensor are equal.
POOL_BLOCKS = 262_147


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    mlp: int
    query_heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    experts: int = 0  # Each is `mlp` wide.
    chosen_experts: int = 0
    # Qwen3.5 only. Three of every four of its layers are recurrent.
    delta_key_heads: int = 0
    delta_value_heads: int = 0
    # These two serve only to count what attention reads.
    sliding_layers: int = 0
    window: int = 0

    def is_recurrent(self, layer: int) -> bool:
        return self.delta_value_heads > 0 and layer % 4 != 3

    @property
    def recurrent_layers(self) -> int:
        return sum(map(self.is_recurrent, range(self.layers)))


@dataclass(frozen=True)
class Encoding:
    number: int  # In GGUF.
    block_values: int
    block_bytes: int


F32, BF16 = Encoding(0, 1, 4), Encoding(30, 1, 2)
Q8_0, Q4_K, Q6_K = Encoding(8, 32, 34), Encoding(12, 256, 144), Encoding(14, 256, 210)
MXFP4, FP8 = Encoding(39, 32, 17), Encoding(-1, 128, 132)


@dataclass(frozen=True)
class Tensor:
    name: str
    rows: int
    width: int
    encoding: Encoding
    experts: int = 0  # If not 0, the tensor is that many matrices.

    @property
    def full_name(self) -> str:
        endings = {"ssm_a": "", "ssm_dt": ".bias"}
        return self.name + endings.get(self.name.split(".")[-1], ".weight")

    @property
    def values(self) -> int:
        return max(self.experts, 1) * self.rows * self.width

    @property
    def blocks(self) -> int:
        return self.values // self.encoding.block_values

    @property
    def size(self) -> int:
        return self.blocks * self.encoding.block_bytes


def gets_more_bits(layer: int, layers: int) -> bool:
    """Q4_K_M favours the first and last eighth of the layers, and every third layer between."""
    first, end = layers // 8, 7 * layers // 8
    return layer not in range(first, end) or layer in range(first + 2, end, 3)


def attention_tensors(
    shape: Shape, plain: Encoding, varying: Encoding
) -> list[tuple[str, int, int, Encoding]]:
    hidden, head = shape.hidden, shape.head_size
    queries, keys = shape.query_heads * head, shape.kv_heads * head
    gates = queries if shape.delta_value_heads else 0
    return [
        ("attn_q", queries + gates, hidden, plain),
        ("attn_k", keys, hidden, plain),
        ("attn_v", keys, hidden, varying),
        ("attn_q_norm", 1, head, F32),
        ("attn_k_norm", 1, head, F32),
        ("attn_output", hidden, queries, plain),
    ]


def delta_net_tensors(
    shape: Shape, plain: Encoding, varying: Encoding
) -> list[tuple[str, int, int, Encoding]]:
    hidden, heads = shape.hidden, shape.delta_value_heads
    values = heads * DELTA_HEAD_SIZE
    channels = 2 * shape.delta_key_heads * DELTA_HEAD_SIZE + values
    return [
        ("attn_qkv", channels, hidden, varying),
        ("attn_gate", values, hidden, plain),
        ("ssm_beta", heads, hidden, plain),
        ("ssm_alpha", heads, hidden, plain),
        ("ssm_conv1d", channels, 4, F32),
        ("ssm_a", 1, heads, F32),
        ("ssm_dt", 1, heads, F32),
        ("ssm_norm", 1, DELTA_HEAD_SIZE, F32),
        ("ssm_out", hidden, values, plain),
    ]


def tensors_of(shape: Shape, mix: str) -> list[Tensor]:
    """The embedding comes first."""
    plain = {"BF16": BF16, "Q8_0": Q8_0, "Q4_K_M": Q4_K, "MXFP4": BF16, FP8_MIX: FP8}[
        mix
    ]
    fine = Q6_K if mix == "Q4_K_M" else plain
    hidden, is_hybrid = shape.hidden, shape.delta_value_heads > 0
    tensors = [
        Tensor("token_embd", shape.vocabulary, hidden, BF16 if plain == FP8 else plain),
        Tensor("output_norm", 1, hidden, F32),
        Tensor("output", shape.vocabulary, hidden, BF16 if plain == FP8 else fine),
    ]
    for layer in range(shape.layers):
        varying = fine if gets_more_bits(layer, shape.layers) else plain
        mixer = delta_net_tensors if shape.is_recurrent(layer) else attention_tensors
        tensors += [
            Tensor(f"blk.{layer}.{name}", rows, width, encoding)
            for name, rows, width, encoding in [
                ("attn_norm", 1, hidden, F32),
                *mixer(shape, plain, varying),
                ("post_attention_norm" if is_hybrid else "ffn_norm", 1, hidden, F32),
            ]
        ]
        if shape.experts and is_hybrid:
            tensors += [
                Tensor(f"blk.{layer}.ffn_gate_inp_shexp", 1, hidden, F32),
                Tensor(f"blk.{layer}.ffn_gate_shexp", shape.mlp, hidden, plain),
                Tensor(f"blk.{layer}.ffn_up_shexp", shape.mlp, hidden, plain),
                Tensor(f"blk.{layer}.ffn_down_shexp", hidden, shape.mlp, varying),
            ]
        if shape.experts:
            tensors.append(
                Tensor(f"blk.{layer}.ffn_gate_inp", shape.experts, hidden, F32)
            )
        tensors += [
            Tensor(
                f"blk.{layer}.{name}{'_exps' if shape.experts else ''}",
                rows,
                width,
                MXFP4 if mix == "MXFP4" else encoding,
                shape.experts,
            )
            for name, rows, width, encoding in [
                ("ffn_gate", shape.mlp, hidden, plain),
                ("ffn_up", shape.mlp, hidden, plain),
                ("ffn_down", hidden, shape.mlp, varying),
            ]
        ]
    return tensors


@functools.cache
def draw_blocks(encoding: Encoding, width: int, blocks: int) -> bytearray:
    """Matrices' values have a mean of 0 and a variance near 1 / width. Norms' values are 1."""
    if encoding == F32 and blocks == width:
        return bytearray(struct.pack("<f", 1) * blocks)
    draw, deviation = random.Random(width), 1 / math.sqrt(width)
    if encoding == F32:
        return bytearray(array("f", (draw.gauss(0, deviation) for _ in range(blocks))))
    pool = bytearray(draw.randbytes(blocks * encoding.block_bytes))

    def set_in_each_block(offset: int, field: bytes) -> None:
        for index, byte in enumerate(field, offset):
            pool[index :: encoding.block_bytes] = bytes([byte]) * blocks

    def deviation_of_codes(bits: int) -> float:
        return math.sqrt((4**bits - 1) / 12)

    if encoding == BF16:
        # The high byte has the sign and all but the last bit of the exponent.
        exponent = struct.pack("<f", deviation)[3]
        pool[1::2] = pool[1::2].translate(
            bytes(b & 0x80 | exponent for b in range(256))
        )
    elif encoding == Q8_0:
        pool = pool.replace(b"\x80", b"\0")  # No quantiser writes -128.
        set_in_each_block(0, struct.pack("<e", deviation / deviation_of_codes(8)))
    elif encoding == MXFP4:
        set_in_each_block(0, bytes([128 + round(math.log2(deviation / 5.85))]))
    elif encoding == Q4_K:
        # With every 6-bit scale and minimum at 63, a value is 63 * scale * (code - 7.5).
        scale = deviation / deviation_of_codes(4) / 63
        set_in_each_block(0, struct.pack("<ee", scale, 7.5 * scale) + b"\xff" * 12)
    else:
        scale = deviation / deviation_of_codes(6) / deviation_of_codes(8)
        set_in_each_block(208, struct.pack("<e", scale))
    return pool


def vocabulary_of(size: int) -> tuple[list[str], list[int]]:
    """Byte-level BPE's tokens and their types: the bytes, made-up words, and an EOS token."""
    normal, control = 1, 3
    stand_ins = count(256)  # The characters that stand for unprintable bytes.
    tokens = [
        chr(byte if chr(byte).isprintable() and byte != 32 else next(stand_ins))
        for byte in range(256)
    ]
    words = (
        "".join(letters)
        for length in count(2)
        for letters in product(string.ascii_lowercase, repeat=length)
    )
    tokens += islice(words, size - 257)
    return [*tokens, "<|im_end|>"], [normal] * len(tokens) + [control]


def pack(value: object) -> tuple[int, bytes]:
    """A metadata value's type in GGUF, and its bytes."""
    if isinstance(value, list):
        items = [pack(item) for item in value]
        kind = 5 if isinstance(value[0], int) else items[0][0]  # Signed, in a list.
        return 9, struct.pack("<IQ", kind, len(items)) + b"".join(b for _, b in items)
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, float):
        return 6, struct.pack("<f", value)
    return 4, struct.pack("<I", value)


def metadata_of(shape: Shape) -> dict[str, object]:
    tokens, types = vocabulary_of(shape.vocabulary)
    architecture = "qwen35" if shape.delta_value_heads else "qwen3"
    architecture += "moe" if shape.experts else ""
    settings: dict[str, object] = {
        "block_count": shape.layers,
        "context_length": shape.context,
        "embedding_length": shape.hidden,
        "feed_forward_length": shape.mlp,
        "attention.head_count": shape.query_heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e6,
    }
    if shape.experts:
        settings["expert_count"] = shape.experts
        settings["expert_used_count"] = shape.chosen_experts
        settings["expert_feed_forward_length"] = shape.mlp
    if shape.delta_value_heads:
        settings |= {
            "rope.dimension_count": shape.head_size // 4,
            "rope.dimension_sections": [11, 11, 10, 0],
            "full_attention_interval": 4,
            "ssm.conv_kernel": 4,
            "ssm.state_size": DELTA_HEAD_SIZE,
            "ssm.group_count": shape.delta_key_heads,
            "ssm.time_step_rank": shape.delta_value_heads,
            "ssm.inner_size": shape.delta_value_heads * DELTA_HEAD_SIZE,
        }
        if shape.experts:
            settings["expert_shared_feed_forward_length"] = shape.mlp
    return {
        "general.architecture": architecture,
        **{f"{architecture}.{key}": value for key, value in settings.items()},
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.merges": ["a a"],
        "tokenizer.ggml.eos_token_id": len(tokens) - 1,
    }


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def header_of(shape: Shape, tensors: list[Tensor]) -> bytes:
    metadata = metadata_of(shape)
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    for key, value in metadata.items():
        kind, packed = pack(value)
        header += pack(key)[1] + struct.pack("<I", kind) + packed
    entries, offset = [], 0
    for tensor in tensors:
        sizes = [tensor.width] if tensor.rows == 1 else [tensor.width, tensor.rows]
        sizes += [tensor.experts] if tensor.experts else []
        entries.append(pack(tensor.full_name)[1])
        entries.append(struct.pack(f"<I{len(sizes)}Q", len(sizes), *sizes))
        entries.append(struct.pack("<IQ", tensor.encoding.number, offset))
        offset += aligned(tensor.size)
    header += b"".join(entries)
    return header.ljust(aligned(len(header)), b"\0")


def pieces_of(tensors: list[Tensor], offset: int) -> Iterator[tuple[int, memoryview]]:
    """The tensors' bytes, each piece with its offset in the file."""
    draw = random.Random(1)
    for tensor in tensors:
        blocks = min(POOL_BLOCKS, tensor.blocks)
        pool = memoryview(draw_blocks(tensor.encoding, tensor.width, blocks))
        if tensor.name.endswith("ssm_a"):  # Rates of decay are negative.
            pool = memoryview(bytearray(struct.pack("<f", -0.1) * blocks))
        start = draw.randrange(blocks) * tensor.encoding.block_bytes
        end = offset + tensor.size
        while offset < end:
            piece = pool[start : start + end - offset]
            yield offset, piece
            offset, start = offset + len(piece), 0
        offset = aligned(offset)


def copy_into(descriptor: int, offset: int, piece: memoryview) -> None:
    """Goes through a mapping, because Linux lets only one thread at a time write() to a file."""
    lead = offset % mmap.ALLOCATIONGRANULARITY
    with mmap.mmap(descriptor, lead + len(piece), offset=offset - lead) as mapping:
        target = ctypes.addressof(ctypes.c_char.from_buffer(mapping, lead))
        source = ctypes.addressof(ctypes.c_char.from_buffer(piece))
        # Unlike an assignment to a slice, this lets other threads run meanwhile.
        ctypes.memmove(target, source, len(piece))


def write_file(shape: Shape, mix: str, path: str) -> None:
    tensors = tensors_of(shape, mix)
    header = header_of(shape, tensors)
    with open(path, "w+b") as file, ThreadPoolExecutor(16) as threads:
        file.write(header)
        file.truncate(len(header) + sum(aligned(tensor.size) for tensor in tensors))
        pieces = pieces_of(tensors, len(header))
        for done in [threads.submit(copy_into, file.fileno(), *p) for p in pieces]:
            done.result()


if __name__ == "__main__":
    write_file(Shape(**json.loads(sys.argv[1])), sys.argv[2], sys.argv[3])
