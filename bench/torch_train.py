#!/usr/bin/env python3
"""Times PyTorch on the models of `flexdist train`'s presets, and prints the result as JSON.

    bench/torch_train.py --preset wfbp --device cuda    # eager, on one GPU
    bench/torch_train.py --preset mlp -n 2              # DDP and Gloo, on the CPU

The samples are random, and already lie on the device, so that loading costs PyTorch nothing.
"""

import argparse
import itertools
import json
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import nn
from torch.multiprocessing.spawn import spawn


def fashion() -> list[nn.Module]:
    return [
        *(nn.Conv2d(1, 32, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *classifier([64 * 5 * 5, 128, 10]),
    ]


def names() -> list[nn.Module]:
    return [nn.Embedding(27, 16), *classifier([16 * 16, 64, 27])]


def mlp() -> list[nn.Module]:
    return classifier([28 * 28, 1024, 1024, 10])


def wfbp() -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise([1, 32, 64, 10, 1]):
        layers += [nn.Conv2d(inputs, outputs, 3, bias=False), nn.ReLU(inplace=True)]
    return layers + classifier([92 * 92, 50, 10], bias=False)


def classifier(widths: list[int], bias: bool = True) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs, bias=bias), nn.ReLU(inplace=True)]
    return layers[:-1]


@dataclass(frozen=True)
class Preset:
    layers: Callable[[], list[nn.Module]]
    sample: tuple[int, ...]  # An image's shape, or a number of tokens.
    classes: int
    batch_size: int
    lr: float
    adamw: bool = False


PRESETS = {
    "fashion": Preset(fashion, (1, 28, 28), 10, 64, 1e-3, adamw=True),
    "names": Preset(names, (16,), 27, 32, 0.1),
    "mlp": Preset(mlp, (1, 28, 28), 10, 128, 0.01),
    "wfbp": Preset(wfbp, (1, 100, 100), 10, 64, 0.01),
}


def random_batch(preset: Preset, size: int, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    shape = (size, *preset.sample)
    x = torch.randint(preset.classes, shape) if len(preset.sample) == 1 else torch.rand(shape)
    return x.to(device), torch.randint(preset.classes, (size,), device=device)


def time_steps(step: Callable[[], None], count: int, device: str) -> list[float]:
    """Each step's milliseconds. On a GPU events take them, so that the host may run ahead."""
    if device == "cuda":
        events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
        events[0].record()
        for event in events[1:]:
            step()
            event.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) for start, end in itertools.pairwise(events)]
    marks = [time.perf_counter()]
    for _ in range(count):
        step()
        marks.append(time.perf_counter())
    return [(end - start) * 1e3 for start, end in itertools.pairwise(marks)]


def train(rank: int, args: argparse.Namespace, meeting: str) -> None:
    preset = PRESETS[args.preset]
    torch.set_num_threads(args.threads or max(1, len(os.sched_getaffinity(0)) // args.ranks))
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = args.tf32
    torch.backends.cudnn.benchmark = args.tune
    torch.manual_seed(rank)

    model: nn.Module = nn.Sequential(*preset.layers()).to(args.device)
    # oneDNN and tensor cores are at their best with channels last, and cuDNN's f32 kernels without.
    if args.device == "cpu" or args.tf32:
        model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if args.ranks > 1:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=args.ranks)
        model = nn.parallel.DistributedDataParallel(
            model, gradient_as_bucket_view=True, static_graph=True
        )
    kind = torch.optim.AdamW if preset.adamw else torch.optim.SGD
    optimizer = kind(model.parameters(), lr=preset.lr, fused=True)
    share = (args.batch_size + rank) // args.ranks
    batches = itertools.cycle([random_batch(preset, share, args.device) for _ in range(16)])

    def step() -> None:
        x, y = next(batches)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    times = time_steps(step, args.warmup + args.steps, args.device)[args.warmup :]
    if rank == 0:
        result = {
            **vars(args),
            "torch": torch.__version__,
            "threads": torch.get_num_threads(),
            "parameters": sum(p.numel() for p in model.parameters()),
            "peak_rss_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
            "step_ms": statistics.median(times),
        }
        print(json.dumps(result), flush=True)
    if args.ranks > 1:
        dist.barrier()
        dist.destroy_process_group()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--preset", choices=PRESETS, required=True)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("-n", "--ranks", type=int, default=1, help="local ranks, on the CPU")
    parser.add_argument("--steps", type=int, default=50, help="timed steps")
    parser.add_argument("--warmup", type=int, default=5, help="steps before those")
    parser.add_argument("--batch-size", type=int, help="of all ranks together")
    parser.add_argument("--threads", type=int, default=0, help="a rank; 0 shares out the cores")
    parser.add_argument("--tf32", action="store_true", help="as FD_TF32=1")
    parser.add_argument("--tune", action="store_true", help="as FD_CUDNN_TUNE=1")
    args = parser.parse_args()
    if args.batch_size is None:
        args.batch_size = PRESETS[args.preset].batch_size
    if args.steps < 1 or args.warmup < 0 or args.threads < 0:
        parser.error("--steps must be positive, and --warmup and --threads not negative")
    if not 1 <= args.ranks <= args.batch_size:
        parser.error(f"-n must lie between 1 and the batch size, {args.batch_size}")
    if args.device == "cuda" and (args.ranks > 1 or not torch.cuda.is_available()):
        parser.error("--device cuda takes one rank, and a PyTorch that sees a GPU")
    return args


def main() -> None:
    args = parse_arguments()
    if args.ranks == 1:
        train(0, args, "")
        return
    with tempfile.TemporaryDirectory() as folder:
        spawn(train, (args, f"{folder}/meeting"), nprocs=args.ranks)


if __name__ == "__main__":
    main()
