//! BERT and its relatives.

use candle_core::{DType, Tensor};
use candle_transformers::models::{bert, distilbert, xlm_roberta};

use super::fields::Fields;
use super::{Recipe, over_tokens};
use crate::tokens::Tokens;

pub(super) fn bert(fields: &mut Fields) -> Recipe {
    if fields.flag("is_decoder") {
        return Err("its BERT is not a decoder".to_owned());
    }
    let config: bert::Config = fields.read()?;
    Ok(if fields.is_masked_lm()? {
        over_tokens(
            move |builder| bert::BertForMaskedLM::load(builder, &config),
            |model, Tokens { ids, mask }| model.forward(ids, &ids.zeros_like()?, mask.as_ref()),
        )
    } else {
        over_tokens(
            move |builder| bert::BertModel::load(builder, &config),
            |model, Tokens { ids, mask }| model.forward(ids, &ids.zeros_like()?, mask.as_ref()),
        )
    })
}

pub(super) fn distilbert(fields: &mut Fields) -> Recipe {
    let config: distilbert::Config = fields.read()?;
    Ok(if fields.is_masked_lm()? {
        over_tokens(
            move |builder| distilbert::DistilBertForMaskedLM::load(builder, &config),
            |model, tokens| model.forward(&tokens.ids, &padding(tokens)?),
        )
    } else {
        over_tokens(
            move |builder| distilbert::DistilBertModel::load(builder, &config),
            |model, tokens| model.forward(&tokens.ids, &padding(tokens)?),
        )
    })
}

/// DistilBERT's mask marks what to hide, and must broadcast to the scores.
fn padding(tokens: &Tokens) -> candle_core::Result<Tensor> {
    tokens.mask_or_ones()?.to_dtype(DType::U8)?.eq(0_u8)?.unsqueeze(1)?.unsqueeze(1)
}

pub(super) fn roberta(fields: &mut Fields) -> Recipe {
    let config: xlm_roberta::Config = fields.read()?;
    Ok(if fields.is_masked_lm()? {
        over_tokens(
            move |builder| xlm_roberta::XLMRobertaForMaskedLM::new(&config, builder),
            |model, tokens| {
                model.forward(&tokens.ids, &tokens.mask_or_ones()?, &tokens.ids.zeros_like()?, None, None, None)
            },
        )
    } else {
        over_tokens(
            move |builder| xlm_roberta::XLMRobertaModel::new(&config, builder),
            |model, tokens| {
                model.forward(&tokens.ids, &tokens.mask_or_ones()?, &tokens.ids.zeros_like()?, None, None, None)
            },
        )
    })
}
