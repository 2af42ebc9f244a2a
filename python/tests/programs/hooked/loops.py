"""Training loops that know nothing of batchfit. Each runs in a fork, so that torch is imported only once.

A loop's progress goes to NAME.jsonl, and whatever it prints to NAME.log. Unless it says otherwise, it takes three steps
at batch 6.
"""

import collections
import copy
import gc
import logging
import os
import pickle
import sys
import traceback
import warnings
import weakref

import torch
import torch._dynamo.testing
from torch import nn
from torch.utils.checkpoint import checkpoint

BATCH, LENGTH, WIDTH = 6, 10, 4
LOOPS = []


def loop(function):
    LOOPS.append(function)


def rows(count=BATCH):
    return torch.randn(count, WIDTH)


def linear():
    return nn.Linear(WIDTH, WIDTH)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.01)


def train(model, forward=None, optimizers=None):
    optimizers = optimizers or [sgd(model)]
    for _ in range(3):
        (forward() if forward else model(rows())).sum().backward()
        for optimizer in optimizers:
            optimizer.step()


class Samples(torch.utils.data.Dataset):
    transform = nn.Linear(WIDTH, WIDTH)

    def __len__(self):
        return 2 * BATCH + 1

    def __getitem__(self, _):
        return self.transform(rows(50))[0].detach()


@loop
def loader_workers():
    model = linear()
    optimizer = sgd(model)
    with torch.no_grad():
        model(rows(99))
    nn.Flatten()(rows(99))
    assert not os.path.exists(os.environ["BATCHFIT_PROGRESS"])
    for batch in torch.utils.data.DataLoader(Samples(), BATCH, num_workers=1):
        model(batch).sum().backward()
        optimizer.step()
    assert not torch.cuda.is_initialized()


@loop
def parts_called_one_by_one():
    model = nn.ModuleList([nn.Embedding(LENGTH, WIDTH), nn.Embedding(LENGTH, WIDTH), linear()])
    tokens = torch.zeros(BATCH, LENGTH, dtype=torch.long)

    def forward():
        hidden = model[0](torch.arange(LENGTH)) + model[1](tokens)
        return nn.CrossEntropyLoss()(model[2](hidden.flatten(0, 1)), tokens.flatten())

    train(model, forward)


@loop
def only_vectors():
    model = nn.Embedding(LENGTH, WIDTH)
    train(model, lambda: model(torch.arange(BATCH)))


@loop
def nested_keywords():
    class Model(nn.Linear):
        def forward(self, *, batch):
            return super().forward(batch["input_ids"])

    model = Model(WIDTH, WIDTH)
    train(model, lambda: model(batch=collections.UserDict(pixel_values=rows(99), input_ids=rows())))


@loop
def checkpointed():
    class Model(nn.Sequential):
        def forward(self, batch):
            flat = self[0](batch).flatten(0, 1)
            return checkpoint(self[1], flat, use_reentrant=True)

    model = Model(linear(), linear())
    train(model, lambda: model(torch.randn(BATCH, LENGTH, WIDTH)))


@loop
def optimizer_for_each_parameter():
    model = linear()
    train(model, optimizers=[torch.optim.SGD([parameter], lr=0.01) for parameter in model.parameters()])


@loop
def wrapped_optimizer():
    class Wrapper(torch.optim.SGD):
        def step(self):
            inner.step()
            super().step()

    model = linear()
    inner = sgd(model)
    train(model, optimizers=[Wrapper(model.parameters(), lr=0.01)])


@loop
def after_an_error():
    model = linear()
    try:
        model(torch.zeros(BATCH, WIDTH + 1))
    except RuntimeError:
        train(model)


@loop
def copied_encoder():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, 2, 8, batch_first=True), 2)
    model = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    train(model, lambda: model(torch.randn(BATCH, LENGTH, WIDTH), torch.zeros(LENGTH, LENGTH)))
    assert b"batchfit" not in pickle.dumps(model)


@loop
def scripted():
    warnings.filterwarnings("ignore", message=".*(deprecated|not supported)")
    model = nn.Sequential(linear())
    torch.jit.trace(model, rows(99), check_trace=False)
    torch.fx.symbolic_trace(model)
    train(torch.jit.script(model))


@loop
def compiled():
    class Model(nn.Sequential):
        def forward(self, batch):
            return self[0](batch).relu()

    counter = torch._dynamo.testing.CompileCounter()
    train(torch.compile(Model(linear()), backend=counter, fullgraph=True))
    assert counter.frame_count == 1
    model = Model(linear())
    model.compile(backend="eager", fullgraph=True)
    model(rows())


@loop
def many_compiled_modules():
    """More kinds than the compiler would allow one function to be recompiled for."""
    counter = torch._dynamo.testing.CompileCounter()
    blocks = []
    for index in range(10):
        namespace = {}
        exec(f"def forward(self, batch): return batch @ self.weight + {index}", namespace)
        block = type(f"Block{index}", (nn.Linear,), {"forward": namespace["forward"]})(WIDTH, WIDTH)
        blocks.append(torch.compile(block, backend=counter))
    train(nn.Sequential(*blocks))
    assert counter.frame_count == 10


@loop
def compiled_optimizer():
    # PyTorch warns that it ignores the step's profiler mark, with or without the hook.
    logging.disable(logging.WARNING)
    model = linear()
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.step = torch.compile(optimizer.step, backend="eager")
    train(model, optimizers=[optimizer])


@loop
def compiled_function():
    model = nn.Sequential(linear())
    train(model, torch.compile(lambda: model(rows()), backend="eager", fullgraph=True))


@loop
def nothing_kept():
    model, batch = linear(), rows()
    train(model, lambda: model(batch))  # noqa: F821
    references = [weakref.ref(batch), weakref.ref(model.weight)]
    del model, batch
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@loop
def unwritable():
    os.environ["BATCHFIT_PROGRESS"] = "no/such/folder"
    train(linear())


@loop
def stand_in_gpus():
    """Two GPUs, of which only the second is in use."""
    os.environ.update(RANK="1", WORLD_SIZE="4")
    waits = []
    model = linear()
    optimizer = sgd(model)
    torch.cuda.is_initialized = lambda: True
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.device_count = lambda: 2
    torch.cuda.synchronize = waits.append
    torch.cuda.max_memory_reserved = [0, 500].__getitem__
    torch.cuda.memory_reserved = {1: 300}.__getitem__
    torch.cuda.mem_get_info = {1: (650, 1000)}.__getitem__
    train(model, optimizers=[optimizer])
    assert waits == [1, 1, 1]


for function in LOOPS:
    if os.fork() == 0:
        os.environ["BATCHFIT_PROGRESS"] = f"{function.__name__}.jsonl"
        log = os.open(f"{function.__name__}.log", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1)
        os.dup2(log, 2)
        try:
            function()
        except BaseException:
            traceback.print_exc()
        sys.stdout.flush()
        os._exit(0)
    assert os.wait()[1] == 0
