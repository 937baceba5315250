"""One workload of bench/overhead.mjs. It prepares, says so, and then answers each line, "rounds SECONDS" or
"profile SECONDS", with a line of JSON.

The same launch-bound step differs by a third from one process to the next, so the modes take turns inside one
process. For "plain" and for the peer the probe is suspended: its wrappers are still there, and only pass calls on.
"""

import json
import os
import random
import sys
import time
from pathlib import Path

import torch
from sampler import Sampler, seconds_by_place

name, modes = sys.argv[1], sys.argv[2].split(",")
torch.manual_seed(0)


def set_mode(wanted):
    global mode
    mode = wanted
    if "vramscope_agent.probe" in sys.modules:
        sys.modules["vramscope_agent.probe"].suspend(mode != "vramscope")
    torch.cuda.memory._record_memory_history("all" if mode == "history" else None, stacks="python", max_entries=100_000)


def training(model, loss_of, optimizer, compiled):
    model = torch.compile(model) if compiled else model

    def step():
        loss_of(model).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def resnet(batch, compiled=False):
    import torchvision

    model = torchvision.models.resnet50().cuda()
    images, labels = torch.randn(batch, 3, 224, 224, device="cuda"), torch.randint(1000, (batch,), device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    return training(model, lambda net: torch.nn.functional.cross_entropy(net(images), labels), optimizer, compiled)


def new_gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config()).cuda()


def gpt2(compiled=False):
    model, tokens = new_gpt2(), torch.randint(50257, (16, 512), device="cuda")

    def loss_of(net):
        with torch.autocast("cuda", torch.bfloat16):
            return net(tokens, labels=tokens, use_cache=False).loss

    return training(model, loss_of, torch.optim.AdamW(model.parameters(), lr=1e-4), compiled)


def generate():
    model, prompt = new_gpt2().eval(), torch.randint(50257, (1, 16), device="cuda")
    return lambda: model.generate(prompt, min_new_tokens=4, max_new_tokens=4, do_sample=False, pad_token_id=0)


def graph():
    """A graph gets its marks when it is instantiated, so each mode has its own."""
    table = torch.nn.Embedding(50257, 768)
    layers = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True), 12)
    model, tokens = torch.nn.Sequential(table, layers).cuda().eval(), torch.randint(50257, (1, 1), device="cuda")
    graphs = {}
    with torch.no_grad():
        for each in modes:
            set_mode(each)
            model(tokens)
            graphs[each] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graphs[each]):
                model(tokens)
    return lambda keep_alive=(model, tokens): graphs[mode].replay()


def tiny():
    x = torch.zeros(16, device="cuda")
    return lambda: x + 1


def timed(count):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def rounds(seconds):
    """Each round's time of a step, by mode. The peer adds more, so it needs fewer rounds to show it."""
    done, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        times = {}
        for each in random.sample(modes, len(modes)):
            if each != "history" or name == "tiny" or len(done) % 4 == 0:
                set_mode(each)
                times[each] = timed(repeats)
        done.append(times)
    return done


def profile(seconds):
    """By mode, the CPU time that a step spends in each place."""
    sampler, count, deadline = Sampler(threads), 0, time.monotonic() + seconds
    addresses = {"plain": [], "vramscope": []}
    while time.monotonic() < deadline:
        for each, seen in addresses.items():
            set_mode(each)
            sampler.take()
            timed(repeats)
            seen += sampler.take()
        count += repeats
    return {
        each: {place: spent / count for place, spent in seconds_by_place(seen).items()}
        for each, seen in addresses.items()
    }


step = {
    "resnet-64": lambda: resnet(64),
    "resnet-64-compiled": lambda: resnet(64, compiled=True),
    "gpt2": gpt2,
    "gpt2-compiled": lambda: gpt2(compiled=True),
    "resnet-4": lambda: resnet(4),
    "gpt2-generate": generate,
    "graph": graph,
    "tiny": tiny,
}[name]()
for each in reversed(modes):
    set_mode(each)
    timed(4)
torch.cuda.empty_cache()
print("ready", flush=True)

# This thread and autograd's take turns. On one core, neither waits for another core to wake up.
tasks = Path("/proc/self/task").iterdir()
threads = [os.getpid(), *(int(task.name) for task in tasks if (task / "comm").read_text().startswith("pt_autograd"))]
core = max(os.sched_getaffinity(0))
for line in sys.stdin:
    for thread in threads:
        os.sched_setaffinity(thread, [core])
    timed(2)
    # A round of tiny operators fills one of the recording's chunks, so that the median includes the cost of the next.
    repeats = 16384 if name == "tiny" else max(2 if name.startswith("resnet-64") else 1, int(0.005 / timed(3)))
    command, seconds = line.split()
    answer = {"rounds": rounds, "profile": profile}[command](float(seconds))
    torch.cuda.empty_cache()
    print(json.dumps(answer), flush=True)
