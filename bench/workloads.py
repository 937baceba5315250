"""The steps that bench/overhead.mjs and bench/paired.mjs time. Each entry of WORKLOADS prepares one, and returns it."""

import os
from collections.abc import Callable
from typing import Any

import torch

Step = Callable[[], object]


def training(model: Any, loss_of: Callable[[Any], Any], optimizer: Any, autocast: bool) -> Step:
    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            loss = loss_of(model)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def resnet(batch: int, autocast: bool, wrap: Callable[[Any], Any] = lambda model: model) -> Step:
    import torchvision

    model = torchvision.models.resnet50().cuda()
    images, labels = torch.randn(batch, 3, 224, 224, device="cuda"), torch.randint(1000, (batch,), device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    loss = torch.nn.functional.cross_entropy
    return training(wrap(model), lambda net: loss(net(images), labels), optimizer, autocast)


def new_gpt2() -> Any:
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("cuda"):
        return GPT2LMHeadModel(GPT2Config())


def gpt2(shape: tuple[int, int], wrap: Callable[[Any], Any] = lambda model: model) -> Step:
    model, tokens = wrap(new_gpt2()), torch.randint(50257, shape, device="cuda")
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-4)
    return training(model, lambda net: net(tokens, labels=tokens, use_cache=False).loss, optimizer, True)


def with_lora(model: Any) -> Any:
    from peft import LoraConfig, get_peft_model

    return get_peft_model(model, LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True))


def on_two_ranks(model: Any) -> Any:
    """NCCL takes two ranks on one card for two hosts."""
    os.environ.update(NCCL_HOSTID=os.environ["RANK"], NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.distributed.init_process_group(
        "nccl", init_method=os.environ["RENDEZVOUS"], rank=int(os.environ["RANK"]), world_size=2
    )
    return torch.nn.parallel.DistributedDataParallel(model)


def small_network() -> Step:
    model = torch.nn.Sequential(*(torch.nn.Linear(128, 128) for _ in range(24))).cuda()
    batch, optimizer = torch.randn(64, 128, device="cuda"), torch.optim.AdamW(model.parameters())
    return training(on_two_ranks(model), lambda net: net(batch).square().mean(), optimizer, False)


class Experts(torch.nn.Module):
    """Each token goes to two of 16 experts. Many of its kernels index, so they get marks."""

    def __init__(self) -> None:
        super().__init__()
        self.router = torch.nn.Linear(256, 16)
        self.experts = torch.nn.ModuleList(
            torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.SiLU(), torch.nn.Linear(512, 256))
            for _ in range(16)
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        weights, chosen = self.router(tokens).softmax(-1).topk(2)
        mixed = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            rows, slots = torch.where(chosen == number)
            mixed.index_add_(0, rows, expert(tokens[rows]) * weights[rows, slots, None])
        return tokens + mixed


def experts() -> Step:
    model, tokens = torch.nn.Sequential(Experts(), Experts()).cuda(), torch.randn(512, 256, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    return training(model, lambda net: net(tokens).square().mean(), optimizer, False)


def generate() -> Step:
    model, prompt = new_gpt2().eval(), torch.randint(50257, (1, 16), device="cuda")
    return lambda: model.generate(prompt, min_new_tokens=4, max_new_tokens=4, do_sample=False, pad_token_id=0)


def graph() -> Step:
    table = torch.nn.Embedding(50257, 768)
    layers = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True), 12)
    model, tokens = torch.nn.Sequential(table, layers).cuda().eval(), torch.randint(50257, (1, 1), device="cuda")
    captured = torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(tokens)
        with torch.cuda.graph(captured):
            model(tokens)
    return lambda keep_alive=(model, tokens): captured.replay()


def tiny() -> Step:
    x = torch.zeros(16, device="cuda")

    def thousand() -> None:
        for _ in range(1000):
            x + 1

    return thousand


WORKLOADS: dict[str, Callable[[], Step]] = {
    "resnet-64": lambda: resnet(64, False),
    "resnet-64-compiled": lambda: resnet(64, False, torch.compile),
    "gpt2": lambda: gpt2((16, 512)),
    "gpt2-compiled": lambda: gpt2((16, 512), torch.compile),
    "resnet-16-autocast": lambda: resnet(16, True),
    "resnet-32-autocast": lambda: resnet(32, True),
    "lora": lambda: gpt2((4, 128), with_lora),
    "experts": experts,
    "generate": generate,
    "graph": graph,
    "x+1": tiny,
    "nccl": small_network,
}
