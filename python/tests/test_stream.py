import itertools
import pickle

import pytest
import torch
from planned import examples, llama, pad

import batchfit

LENGTHS = [3 + row * row % 97 for row in range(1003)]


def rows(stream):
    return [row for batch in stream for row in batch]


def test_an_endless_stream_is_read_no_further_than_its_buffer():
    source, given = itertools.count(), 0
    stream = batchfit.plan_stream(source, buffer=100, length=lambda row: LENGTHS[row % 1000], max_tokens=400)
    for batch in itertools.islice(stream, 200):
        assert len(batch) * max(LENGTHS[row % 1000] for row in batch) <= 400
        given += len(batch)
    assert given < next(source) <= given + 100


@pytest.mark.parametrize("count", [1003, 961, 960, 4])
def test_ranks_get_each_example_once_in_equally_many_batches_of_whole_steps(count):
    options = {"buffer": 110, "length": LENGTHS.__getitem__, "max_tokens": 300, "effective_batch": 32, "world_size": 3}
    steps = list(zip(*(batchfit.plan_stream(range(count), rank=rank, **options) for rank in range(3)), strict=True))
    assert all(len(set(map(len, step))) == 1 for step in steps)
    members = [[row for batches in step for row in rows(batches)] for step in steps]
    assert sorted(rows(members)) == list(range(count)) and all(len(step) == 32 for step in members[:-1])


def test_a_loader_collates_cuts_and_shuffles_by_epoch():
    data = examples(llama(), 200)
    stream = pickle.loads(pickle.dumps(batchfit.plan_stream(data, buffer=64, max_tokens=20, too_long="truncate")))
    with pytest.warns(UserWarning, match="must be truncated"):
        first = [batch["input_ids"].tolist() for batch in stream.loader(pad)]
        assert first == [batch["input_ids"].tolist() for batch in stream.loader(pad, num_workers=1)]
        stream.set_epoch(1)
        assert first != [batch["input_ids"].tolist() for batch in stream.loader(pad)]
    assert len(rows(first)) == 200 and max(len(batch) * len(batch[0]) for batch in first) == 20


def test_several_workers_never_repeat_an_example():
    class Shared(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker = torch.utils.data.get_worker_info()
            return iter(range(worker.id, 100, worker.num_workers))

    def loaded(source):
        stream = batchfit.plan_stream(source, length=LENGTHS.__getitem__, max_tokens=400)
        return sorted(rows(stream.loader(list, num_workers=2, multiprocessing_context="fork")))

    assert loaded(Shared()) == list(range(100))
    with pytest.raises(batchfit.UsageError, match="num_workers=1"):
        loaded(range(100))


def test_an_error_names_the_row_in_the_stream_and_a_wrong_setting_shows_at_once():
    for bad, words in [
        (900, r"row 250 \(900 tokens"),
        (None, "row 250 is not"),
        ({"input_ids": []}, "row 250 .*empty"),
    ]:
        with pytest.raises(batchfit.UsageError, match=words):
            list(batchfit.plan_stream([5] * 250 + [bad], buffer=100, max_tokens=100))
    for options, words in [({}, "base_batch"), ({"base_batch": 2, "effective_batch": 200}, "at least 201")]:
        with pytest.raises(batchfit.UsageError, match=words):
            batchfit.plan_stream([5], buffer=100, **options)
