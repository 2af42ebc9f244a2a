//! The one description of a model's structure, as transformers builds and runs it.
//!
//! batchfit's crates share these types and are released together. They are not part of the stable API.

/// A whole model.
#[derive(Clone, Debug, PartialEq)]
pub struct Architecture {
    pub body: Body,
    pub output: Output,
    /// Parameters that a step never touches, such as a vision tower when only text is given.
    pub idle_parameters: u64,
    /// What was assumed, where this is not an exact description of the model.
    pub approximation: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// A decoder, an encoder or a vision transformer.
    Single(Stack),
    /// The decoder's blocks also attend to the encoder's output. The two share one token embedding.
    EncoderDecoder {
        encoder: Stack,
        decoder: Stack,
    },
    ResNet(ResNet),
}

/// An embedding and the blocks over it.
#[derive(Clone, Debug, PartialEq)]
pub struct Stack {
    pub source: Source,
    pub hidden: u64,
    pub positions: Positions,
    /// The longest sequence that it was made for. Only a table of positions makes that a hard limit.
    pub max_positions: Option<u64>,
    pub embedding_norm: Option<Norm>,
    pub embedding_dropout: f64,
    pub blocks: Vec<Block>,
    pub final_norm: Option<Norm>,
    /// T5 drops out after its final norm.
    pub final_dropout: f64,
    pub causal: bool,
}

/// What a stack reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Tokens {
        vocabulary: u64,
        /// The embedding's width. Where it is not `hidden`, as in OPT-350m, linear layers without biases lead in and out.
        width: u64,
        /// Rows of the token-type embedding, or 0.
        token_types: u64,
    },
    /// Whisper's two convolutions of kernel 3, with biases. The second halves the frames.
    Audio { mel_bins: u64, frames: u64 },
    /// ViT's patches, with a bias, after a class token.
    Patches { channels: u64, image: u64, patch: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Positions {
    /// A table of parameters that is added to the embeddings.
    Learned {
        rows: u64,
    },
    /// Added like a table, but computed: no parameters, and no limit.
    Sinusoidal,
    /// Each block's [`Attention::rotary`] says how much of a head is rotated.
    Rotary {
        theta: f64,
    },
    /// T5's `buckets × heads` table, from which one bias for the scores of all blocks is made.
    RelativeBias {
        buckets: u64,
    },
    Alibi,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub layout: Layout,
    pub norm: Norm,
    pub attention: Attention,
    /// Follows self-attention in a decoder over an encoder, with a norm of its own.
    pub cross_attention: Option<Attention>,
    pub mlp: Mlp,
}

/// Where a block's norms stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// `x + f(norm(x))`
    PreNorm,
    /// `norm(x + f(x))`
    PostNorm,
    /// `x + norm(f(norm(x)))`, as in Gemma 2.
    Sandwich,
    /// `x + attention(norm(x)) + mlp(norm(x))`, with one norm for both or one each.
    Parallel { shared_norm: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    pub kind: NormKind,
    pub eps: f64,
}

/// The RMS norms differ in what they keep for backward.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormKind {
    /// PyTorch's fused layer norm, with a weight and a bias.
    Layer,
    /// Normalised in fp32, cast back, and then weighted: Llama.
    Rms,
    /// Weighted in fp32 too: Gemma and gpt-oss.
    RmsWeightedInFp32,
    /// Only the variance is taken from an fp32 copy: T5.
    RmsVarianceInFp32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    pub heads: u64,
    pub kv_heads: u64,
    /// The width of a query's and a key's head.
    pub head_dim: u64,
    pub projection: Projection,
    pub output: Linear,
    /// Whether each query and key head has a norm of the block's kind.
    pub qk_norm: bool,
    /// How many of a head's dimensions are rotated.
    pub rotary: u64,
    /// Whether the rotated part is joined to the rest, even to an empty rest: GPT-NeoX and Phi-3.
    pub rotary_is_joined: bool,
    /// Whether the queries are copied head by head before attention: Whisper.
    pub queries_by_head: bool,
    /// How many tokens a sliding window sees.
    pub window: Option<u64>,
    /// Dropout of the probabilities.
    pub dropout: f64,
    /// Dropout of the output, before the residual sum.
    pub output_dropout: f64,
    /// Whether eager attention takes its softmax in fp32.
    pub softmax_in_fp32: bool,
    /// Whether eager attention caps the scores through a tanh: Gemma 2.
    pub softcap: bool,
    /// Whether each head has a learned sink: gpt-oss. PyTorch's fused attention cannot run those.
    pub sinks: bool,
    /// Whether the causal mask is built even where fused attention could do without: Falcon.
    pub always_masked: bool,
}

/// How queries, keys and values are made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Projection {
    Separate {
        query: Linear,
        key: Linear,
        value: Linear,
    },
    Fused(Linear),
    /// DeepSeek's multi-head latent attention, whose cache holds `kv_rank + rotary` values a token. Its modules are
    /// `q_proj` (or `q_a_proj`, a norm and `q_b_proj`), and `kv_a_proj_with_mqa`, a norm and `kv_b_proj`. `bias` is
    /// that of the two `_a_` layers.
    Latent {
        query_rank: Option<u64>,
        kv_rank: u64,
        value_dim: u64,
        bias: bool,
    },
}

/// A linear layer, whose dimensions follow from its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Linear {
    /// The end of its module's path, such as `self_attn.q_proj`, against which LoRA's targets are matched.
    pub name: &'static str,
    pub bias: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mlp {
    /// The inner width; with experts, that of each.
    pub width: u64,
    pub gate: Gate,
    pub up: Linear,
    pub down: Linear,
    pub activation: Activation,
    /// Dropout after the activation.
    pub inner_dropout: f64,
    /// Dropout of the output, before the residual sum.
    pub output_dropout: f64,
    pub experts: Option<Experts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    None,
    Separate(Linear),
    /// `up` is twice as wide, and makes the gate too.
    Fused,
}

/// A mixture of experts. Each has a fused gate, and the biases of the MLP's `up` and `down`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Experts {
    pub count: u64,
    /// How many each token goes to.
    pub active: u64,
    pub router_bias: bool,
    /// Whether the router works on an fp32 copy of its input: DeepSeek.
    pub router_in_fp32: bool,
    /// The width of an MLP that every token also goes through, with the layers of the [`Mlp`]; or 0.
    pub shared_width: u64,
    /// Whether a `hidden → 1` layer weights the shared MLP: Qwen2-MoE.
    pub shared_gate: bool,
}

/// Those written out in Python keep more for backward than the fused ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Gelu,
    GeluTanh,
    /// `gelu_new`, `gelu_fast` and their kin: the tanh form, operator by operator.
    GeluWrittenOut,
    /// `x × sigmoid(1.702 x)`, operator by operator.
    QuickGelu,
    Relu,
    ReluSquared,
    Silu,
    /// gpt-oss's gate, which clamps both halves.
    ClampedSwiglu,
}

/// What turns the last hidden states into the output, and so which loss trains it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    /// The next token, from the (decoder's) embedding width. A decoder-only model takes its loss in fp32.
    LanguageModel {
        tied: bool,
        /// Whether the logits are capped through a tanh: Gemma 2.
        softcap: bool,
        /// Whether a buffer, which is no parameter, is added to the logits: BART.
        bias_buffer: bool,
    },
    /// `hidden → hidden`, the first block's activation and norm, and `hidden → vocabulary`, all with biases.
    MaskedLm { tied: bool },
    /// `hidden → labels` at one position, or over ResNet's pooled features; after `hidden → hidden` if `pooler`.
    Classifier { labels: u64, pooler: bool, bias: bool },
    /// `hidden → labels` at every position.
    TokenClassifier { labels: u64, bias: bool },
    /// The hidden states, with `hidden → hidden` at one position if `pooler`.
    Hidden { pooler: bool },
}

/// Every convolution has no bias, and is followed by batch norm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResNet {
    pub channels: u64,
    /// The width after the 7 × 7 convolution.
    pub stem: u64,
    /// Each stage's width and depth.
    pub stages: Vec<(u64, u64)>,
    pub bottleneck: bool,
    pub downsample_in_first_stage: bool,
    /// Whether a bottleneck strides in its first convolution, rather than its second.
    pub downsample_in_bottleneck: bool,
}
