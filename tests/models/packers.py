"""Packs one matrix with a format's own tool, and decodes it again with the same tool, in FP32.

make_quantized.py lists the tools. Each is imported where it is used, so one case needs one tool.
"""

import importlib.util
import sys
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch


@dataclass
class Packed:
    tensors: dict[str, torch.Tensor]  # By their names within the module.
    decoded: torch.Tensor
    # The tool's own values, where Reprise is only meant to come close to them.
    close_to: torch.Tensor | None = None


def skip_init(package: str) -> None:
    """Makes a package's modules importable without its __init__, which needs an old transformers."""
    spec = importlib.util.find_spec(package)
    assert spec, f"{package} is not installed"
    sys.modules.setdefault(package, importlib.util.module_from_spec(spec))


def linear_of(weight: torch.Tensor) -> torch.nn.Linear:
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    linear.weight.data = weight.clone()
    return linear


def matrix_of(module: Any) -> torch.Tensor:
    """What a GPTQ module multiplies by, with its scales widened so that nothing is rounded."""
    module.scales = module.scales.float()
    return module(torch.eye(module.infeatures)).T


def transformers_fp8(weight: torch.Tensor, config: Any, dtype: torch.dtype) -> Packed:
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    quantizer = SimpleNamespace(quantization_config=config)
    tensors = Fp8Quantize(quantizer).convert({"weight": weight})
    scales = tensors["weight_scale_inv"] = tensors["weight_scale_inv"].to(dtype)
    decoder = Fp8Dequantize(quantizer)
    return Packed(
        tensors, decoder._dequantize_one(tensors["weight"], scales, torch.float32)
    )


def compressed(weight: torch.Tensor, args: Any) -> Packed:
    from compressed_tensors import BaseCompressor
    from compressed_tensors.compressors.quantized_compressors import fp4_quantized
    from compressed_tensors.quantization import dequantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    rows, width = weight.shape
    is_nvfp4 = args.strategy == "tensor_group"
    extra, groups = {}, weight
    if is_nvfp4:
        extra["global_scale"] = generate_gparam(weight.min(), weight.max())
    if args.actorder == "group":
        order = torch.randperm(width)
        extra["g_idx"] = (order.argsort() // args.group_size).int()
        groups = weight[:, order]
    if args.strategy == "block":
        groups = torch.nn.functional.pad(weight, (0, 0, 0, -rows % 128))
        groups = groups.view(-1, 128, width // 128, 128).transpose(1, 2).flatten(2)
    elif args.strategy == "tensor":
        groups = weight.view(1, -1)
    else:
        groups = groups.view(rows, -1, args.group_size or width)
    scale, zero = calculate_qparams(
        groups.amin(-1), groups.amax(-1), args, extra.get("global_scale")
    )

    kind = "pack" if args.type == "int" else "nvfp4-pack" if is_nvfp4 else "float"
    compressor = BaseCompressor.load_from_registry(f"{kind}-quantized")
    tensors = {"weight_scale": scale} | {f"weight_{key}": extra[key] for key in extra}
    tensors |= compressor.compress_weight(
        weight=weight, scale=scale, zero_point=zero, quantization_args=args, **extra
    )
    widened = tensors | {"weight_scale": tensors["weight_scale"].float()}
    if args.strategy == "block":
        # decompress_weight would guess the size of the squares, wrongly if the last is partial.
        return Packed(
            tensors, dequantize(tensors["weight"], widened["weight_scale"], args=args)
        )
    if not is_nvfp4:
        return Packed(tensors, compressor.decompress_weight(widened, args))
    codes = fp4_quantized.unpack_fp4_from_uint8(
        tensors["weight_packed"], rows, width, torch.float32
    )
    divisor = extra["global_scale"]
    return Packed(
        tensors,
        modelopt_nvfp4(tensors["weight_packed"], tensors["weight_scale"], 1 / divisor),
        close_to=dequantize(codes, widened["weight_scale"], global_scale=divisor),
    )


def import_modelopt() -> None:
    if not hasattr(torch.jit, "script"):
        torch.jit.script = lambda function: function
    import modelopt.torch.quantization  # noqa: F401


def modelopt_nvfp4(
    codes: torch.Tensor, scales: torch.Tensor, factor: torch.Tensor
) -> torch.Tensor:
    import_modelopt()
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    tensor = NVFP4QTensor((codes.shape[0], 2 * codes.shape[1]), torch.float32, codes)
    return tensor.dequantize(scale=scales, double_scale=factor, block_sizes={-1: 16})


def autoawq(weight: torch.Tensor, group_size: int) -> Packed:
    skip_init("awq")
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.quantize.quantizer import AwqQuantizer
    from awq.utils.packing_utils import dequantize_gemm

    settings = SimpleNamespace(group_size=group_size, zero_point=True, w_bit=4)
    rounded, scales, zeros = AwqQuantizer.pseudo_quantize_tensor(
        settings, weight.half()
    )
    module = WQLinear_GEMM.from_linear(
        linear_of(rounded),
        4,
        group_size,
        scales=scales.T.contiguous(),
        zeros=zeros.T.contiguous(),
    )
    decoded = dequantize_gemm(
        module.qweight, module.qzeros, module.scales.float(), 4, group_size
    )
    return Packed(module.state_dict(), decoded.T)


def autogptq(weight: torch.Tensor, group_size: int, has_order: bool) -> Packed:
    skip_init("auto_gptq")
    skip_init("auto_gptq.nn_modules")
    from auto_gptq.nn_modules.qlinear import qlinear_cuda, qlinear_cuda_old
    from auto_gptq.quantization import GPTQ

    rows, width = weight.shape
    linear = linear_of(weight.half())
    gptq = GPTQ(linear)
    gptq.quantizer.configure(4, perchannel=True, sym=False)
    gptq.add_batch(torch.randn(1, 16 * width, width), None)
    with mock.patch("torch.cuda.synchronize"):
        scales, zeros, groups = gptq.fasterquant(
            group_size=group_size, actorder=has_order
        )
    kernel = qlinear_cuda if has_order else qlinear_cuda_old
    module = kernel.QuantLinear(4, group_size, width, rows, bias=True)
    module.pack(linear, scales, zeros, groups)
    return Packed(module.state_dict(), matrix_of(module))


def autoround(weight: torch.Tensor, group_size: int) -> Packed:
    """GPTQ's layout with the zeros as they are. About half the scales are negative."""
    from auto_round.data_type.int import quant_tensor_sym
    from auto_round_extension.torch.qlinear_torch import QuantLinear

    rows, width = weight.shape
    rounded, scales, zero = quant_tensor_sym(weight.float(), 4, group_size)
    assert (scales < 0).any()
    module = QuantLinear(4, group_size, width, rows, bias=False, g_idx=True)
    module.pack(linear_of(rounded), scales.view(rows, -1), zero, device="cpu")
    tensors = module.state_dict()
    if rows > width:
        del module.g_idx  # With it, the module decodes only `width` rows.
    return Packed(tensors, matrix_of(module))
