"""Accumulation stands in for a batch only where the loss treats each example alone."""

import datasets
import pytest
import sentence_transformers as st
import torch
import transformers
from sentence_transformers.sentence_transformer import losses
from small import QUICK, QUIET, TEXT, limited, llama, pad, tokenizer, triplets

import batchfit
from batchfit._integrations.coupling import COUPLED, refuse_coupling
from batchfit._integrations.transformers.data import read_data

DATA = datasets.Dataset.from_list(triplets(32))
PAIRS = DATA.remove_columns("rejected")
SCORED = PAIRS.add_column("score", [row / 32 for row in range(32)])
CLASSED = DATA.select_columns("prompt").add_column("label", [row % 4 for row in range(32)])
ALIKE = datasets.Dataset.from_list([{"prompt": "w1 w2", "chosen": "w3"}] * 32)


@pytest.fixture
def encoder(tmp_path):
    transformers.BertModel(transformers.BertConfig(**{**TEXT, "hidden_size": 32})).save_pretrained(tmp_path / "bert")
    tokenizer().save_pretrained(tmp_path / "bert")
    return st.SentenceTransformer(str(tmp_path / "bert"))


def trainer_of(model, data, loss, batch=16, **more):
    args = st.SentenceTransformerTrainingArguments("out", per_device_train_batch_size=batch, **QUIET, **more)
    return st.SentenceTransformerTrainer(model, args, data, loss=loss)


def is_coupled(trainer):
    """The check of the worker, here."""
    trainer.current_gradient_accumulation_steps, source = 1, read_data(trainer).training
    model = trainer.accelerator.prepare(trainer.model)
    try:
        refuse_coupling(model, lambda batch, _: trainer.training_step(model, batch), source, 8, trainer.args.bf16)
    except batchfit.UsageError as error:
        return str(error) == COUPLED
    return False


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize(
    ("loss", "data", "expected"),
    [
        (losses.MultipleNegativesRankingLoss, PAIRS, True),
        (losses.MultipleNegativesRankingLoss, ALIKE, True),
        (losses.CachedMultipleNegativesRankingLoss, DATA, True),
        (losses.CoSENTLoss, SCORED, True),
        (losses.BatchHardTripletLoss, CLASSED, True),
        (losses.CosineSimilarityLoss, SCORED, False),
        (losses.TripletLoss, DATA, False),
    ],
)
def test_losses_are_told_apart_by_what_they_do(encoder, loss, data, expected, bf16):
    assert is_coupled(trainer_of(encoder, data, loss(encoder), bf16=bf16)) == expected


@pytest.mark.parametrize("bf16", [False, True])
def test_weighing_by_tokens_and_random_masks_are_no_coupling(bf16):
    words = tokenizer()
    words.mask_token = "<unk>"
    rows, args = [words(row["prompt"] * 4) for row in DATA], transformers.TrainingArguments("out", bf16=bf16, **QUIET)
    masking = transformers.DataCollatorForLanguageModeling(words, mlm_probability=0.5)
    assert not is_coupled(
        transformers.Trainer(transformers.BertForMaskedLM(transformers.BertConfig(**TEXT)), args, masking, rows)
    )
    assert not is_coupled(transformers.Trainer(llama().to(torch.bfloat16 if bf16 else torch.float32), args, pad, rows))


def test_in_batch_negatives_are_never_traded_for_accumulation(encoder):
    limited(encoder[0].auto_model, 9 * 10)
    loss = {"pairs": losses.MultipleNegativesRankingLoss(encoder), "scored": losses.CosineSimilarityLoss(encoder)}
    loss |= dict.fromkeys(("first", "last"), loss["pairs"])
    # Each dataset has batches of its own, and the long ones are not those that start or end a step.
    data = {"first": ALIKE, "scored": SCORED, "pairs": PAIRS, "last": ALIKE}
    trainer = trainer_of(encoder, data, loss, gradient_accumulation_steps=2)
    with pytest.raises(
        batchfit.UsageError, match="16 does not fit and one of 8 does.*keep_effective_batch=False.*Cached"
    ):
        batchfit.fit_trainer(trainer, **QUICK)
    assert (trainer.args.per_device_train_batch_size, trainer.args.gradient_accumulation_steps) == (16, 2)
