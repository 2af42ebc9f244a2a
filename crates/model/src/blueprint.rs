//! The description from which a backend builds a trainable transformer.

pub(crate) mod derive;

use batchfit_spec::Signature;

use crate::signature;

/// Everything a backend needs to build a GPT-2, BERT or Llama family transformer.
///
/// One generic implementation that follows these fields has exactly [`Blueprint::parameters`]
/// parameters, which are those that transformers trains:
///
/// ```text
/// x = dropout(embedding_norm?(tokens[ids] + positions? + token_types?[0]))
/// for each layer, with f = attention and then f = mlp:
///     x = x + dropout(f(norm(x)))      if pre_norm
///     x = norm(x + dropout(f(x)))      otherwise
/// head(final_norm?(x))
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Blueprint {
    /// Rows of the token embedding.
    pub vocabulary: usize,
    /// Width of the residual stream.
    pub hidden: usize,
    /// Number of blocks, each with attention and an MLP.
    pub layers: usize,
    /// Query heads. The query projection is `hidden → heads × head_dim`.
    pub heads: usize,
    /// Key and value heads; divides `heads`.
    pub kv_heads: usize,
    /// Width of one head. `heads × head_dim` need not equal `hidden`.
    pub head_dim: usize,
    /// Inner width of the MLP.
    pub intermediate: usize,
    /// The longest sequence that the model accepts.
    pub max_positions: usize,
    /// How the model learns where a token stands.
    pub positions: Positions,
    /// Rows of the token-type embedding; 0 when there is none.
    pub token_types: usize,
    /// Whether the summed embeddings are normalised.
    pub embedding_norm: bool,
    /// The kind of every norm in the model.
    pub norm: Norm,
    /// The epsilon of every norm in the model.
    pub norm_eps: f64,
    /// Whether a norm comes before each sublayer, rather than after its residual sum.
    pub pre_norm: bool,
    /// Whether a norm follows the last block.
    pub final_norm: bool,
    /// Whether a token attends only to itself and earlier tokens.
    pub causal: bool,
    /// Whether the MLP is `down(activation(gate(x)) × up(x))`, rather than `down(activation(up(x)))`.
    pub gated_mlp: bool,
    /// The MLP's activation.
    pub activation: Activation,
    /// Whether the query, key and value projections have biases.
    pub qkv_bias: bool,
    /// Whether attention's output projection has a bias.
    pub attention_output_bias: bool,
    /// Whether the MLP's projections have biases.
    pub mlp_bias: bool,
    /// Dropout rate of the embeddings, at least 0 and below 1.
    pub embedding_dropout: f64,
    /// Dropout rate of the attention probabilities.
    pub attention_dropout: f64,
    /// Dropout rate of each sublayer's output.
    pub residual_dropout: f64,
    /// What follows the blocks.
    pub head: Head,
}

/// How a model learns where a token stands.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Positions {
    /// A trained table that is added to the token embeddings.
    Learned {
        /// Rows of the table. RoBERTa reserves some, so this can exceed `max_positions`.
        rows: usize,
    },
    /// Queries and keys are rotated over the whole of `head_dim`, which is even.
    Rotary {
        /// The base of the frequencies.
        theta: f64,
    },
}

/// The kind of a normalisation layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// Layer norm, with a weight and a bias.
    Layer,
    /// Root-mean-square norm, with a weight only.
    Rms,
}

/// An activation function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// The exact GELU, through the error function.
    Gelu,
    /// GELU's tanh approximation.
    GeluTanh,
    /// `max(x, 0)`.
    Relu,
    /// `x × sigmoid(x)`.
    Silu,
}

/// What turns the last hidden states into the model's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Head {
    /// `hidden → vocabulary` at every position, without a bias.
    CausalLm {
        /// Whether the weight is the token embedding.
        tied: bool,
    },
    /// At every position: `hidden → hidden` with a bias, the activation, a norm, and then
    /// `hidden → vocabulary` with a bias.
    MaskedLm {
        /// Whether the last weight is the token embedding. The bias is always the head's own.
        tied: bool,
    },
    /// A pooler as in [`Head::Pooler`], and then `hidden → labels` with a bias.
    Classifier {
        /// Number of classes, or 1 for a regression.
        labels: usize,
    },
    /// `hidden → labels` at every position: tagging, span extraction, and a decoder's classifier.
    TokenClassifier {
        /// Outputs at each position.
        labels: usize,
        /// Whether the projection has a bias.
        bias: bool,
    },
    /// A bare encoder: `tanh(hidden → hidden with a bias)` of the first position.
    Pooler,
    /// No head and no pooler: the output is the last hidden states.
    Bare,
}

impl Blueprint {
    /// The number of parameters, with tied weights counted once.
    pub fn parameters(&self) -> u64 {
        u64::try_from(self.count()).unwrap_or(u64::MAX)
    }

    /// The model's one input, `input_ids` over `batch_size` and `seq_len`.
    ///
    /// Backends derive the labels from it.
    pub fn signature(&self) -> Signature {
        signature::token_ids(self.vocabulary as u64, Some(self.max_positions as u64))
    }

    /// Saturates, because the fields are public and may have been changed since they were checked.
    fn count(&self) -> u128 {
        let times = |a: u128, b: u128| a.saturating_mul(b);
        let sum = |terms: &[u128]| terms.iter().fold(0, |a: u128, b| a.saturating_add(*b));
        let when = |present: bool, count: u128| if present { count } else { 0 };
        let linear = |from: u128, to: u128, bias: bool| sum(&[times(from, to), when(bias, to)]);

        let hidden = self.hidden as u128;
        let vocabulary = self.vocabulary as u128;
        let inner = self.intermediate as u128;
        let queries = self.heads as u128 * self.head_dim as u128;
        let keys = self.kv_heads as u128 * self.head_dim as u128;
        let norm = match self.norm {
            Norm::Layer => 2 * hidden,
            Norm::Rms => hidden,
        };
        let position_rows = match self.positions {
            Positions::Learned { rows } => rows as u128,
            Positions::Rotary { .. } => 0,
        };
        let embedding_rows = vocabulary + position_rows + self.token_types as u128;
        let block = sum(&[
            linear(hidden, queries, self.qkv_bias),
            times(2, linear(hidden, keys, self.qkv_bias)),
            linear(queries, hidden, self.attention_output_bias),
            linear(hidden, inner, self.mlp_bias),
            when(self.gated_mlp, linear(hidden, inner, self.mlp_bias)),
            linear(inner, hidden, self.mlp_bias),
            2 * norm,
        ]);
        let dense = linear(hidden, hidden, true);
        let head = match self.head {
            Head::CausalLm { tied } => when(!tied, hidden * vocabulary),
            Head::MaskedLm { tied } => sum(&[dense, norm, when(!tied, hidden * vocabulary), vocabulary]),
            Head::Classifier { labels } => sum(&[dense, linear(hidden, labels as u128, true)]),
            Head::TokenClassifier { labels, bias } => linear(hidden, labels as u128, bias),
            Head::Pooler => dense,
            Head::Bare => 0,
        };
        sum(&[
            times(embedding_rows, hidden),
            when(self.embedding_norm, norm),
            times(self.layers as u128, block),
            when(self.final_norm, norm),
            head,
        ])
    }
}
