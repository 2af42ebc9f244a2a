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
    /// Whether only its inference is followed here. Its training is left to a trace.
    pub is_only_for_inference: bool,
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
    pub per_layer_inputs: Option<PerLayerInputs>,
}

/// A second embedding, of which each block gates a part of its own into its output: Gemma 4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PerLayerInputs {
    pub vocabulary: u64,
    /// Of each block's part.
    pub width: u64,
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
    /// Recurrent layers tell the order by themselves.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub layout: Layout,
    pub norm: Norm,
    /// A block may lack either this or its MLP, and then that part's norms too.
    pub mixer: Option<Mixer>,
    /// Follows self-attention in a decoder over an encoder, with a norm of its own.
    pub cross_attention: Option<Attention>,
    pub mlp: Option<Mlp>,
}

impl Block {
    /// Its self-attention, if that is what mixes its tokens.
    pub fn attention(&self) -> Option<&Attention> {
        if let Some(Mixer::Attention(attention)) = &self.mixer { Some(attention) } else { None }
    }

    pub fn attention_mut(&mut self) -> Option<&mut Attention> {
        if let Some(Mixer::Attention(attention)) = &mut self.mixer { Some(attention) } else { None }
    }

    pub fn recurrent(&self) -> Option<&Recurrent> {
        if let Some(Mixer::Recurrent(recurrent)) = &self.mixer { Some(recurrent) } else { None }
    }
}

impl Stack {
    pub fn has_experts(&self) -> bool {
        self.blocks.iter().flat_map(|block| block.mlp).any(|mlp| mlp.experts.is_some())
    }

    /// The self-attention of each block that has one.
    pub fn attentions(&self) -> impl Iterator<Item = &Attention> {
        self.blocks.iter().filter_map(Block::attention)
    }
}

/// How a block lets a token see others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mixer {
    Attention(Attention),
    Recurrent(Recurrent),
}

/// A layer whose cache has one size at every length: a short convolution, and for most a matrix for each head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recurrent {
    pub kind: RecurrentKind,
    pub heads: u64,
    /// The width of a head's values.
    pub head_dim: u64,
    /// How many queries and keys the heads share.
    pub groups: u64,
    /// The width of each of those, and so the other side of a head's matrix.
    pub state: u64,
    /// How many tokens the convolution sees.
    pub kernel: u64,
    /// Of the linear layers.
    pub bias: bool,
    pub convolution_bias: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecurrentKind {
    /// Linear attention by the gated delta rule: Qwen3.5, and Qwen3-Next, in which one linear layer makes all its inputs.
    DeltaRule { is_fused: bool },
    /// Mamba 2, which takes so many tokens at a time.
    StateSpace { chunk: u64 },
    /// The gated convolution alone: LFM2.
    Convolution,
}

impl Recurrent {
    /// The width of all heads' values.
    pub fn inner(&self) -> u64 {
        self.heads * self.head_dim
    }

    /// What the convolution runs over: the values, the queries and the keys.
    pub fn channels(&self) -> u64 {
        self.inner() + 2 * self.groups * self.state
    }

    /// What it makes of each token at first: the channels, a gate, and each head's rates or a second gate.
    pub fn projected(&self) -> u64 {
        let rest = match self.kind {
            RecurrentKind::DeltaRule { .. } => 2 * self.heads,
            RecurrentKind::StateSpace { .. } => self.heads,
            RecurrentKind::Convolution => self.inner(),
        };
        self.channels() + self.inner() + rest
    }

    /// The parameters beside those of its linear layers: the convolution, each head's rates, and a norm.
    pub fn small_parameters(&self) -> u64 {
        let rest = match self.kind {
            RecurrentKind::DeltaRule { .. } => 2 * self.heads + self.head_dim,
            RecurrentKind::StateSpace { .. } => 3 * self.heads + self.inner(),
            RecurrentKind::Convolution => 0,
        };
        self.channels() * (self.kernel + u64::from(self.convolution_bias)) + rest
    }
}

/// Where a block's norms stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// `x + f(norm(x))`
    PreNorm,
    /// `norm(x + f(x))`
    PostNorm,
    /// [`PreNorm`](Self::PreNorm) where the block's input has just been normalised, and only the MLP has a norm.
    PreNormOfMlp,
    /// `x + norm(f(x))`, as in OLMo 2.
    NormedUpdate,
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
    /// The same with a weight alone: ModernBERT.
    LayerWithoutBias,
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
    /// A norm of the block's kind, on the queries and on the keys.
    pub qk_norm: Option<QkNorm>,
    /// Whether the queries' layer is twice as wide, and makes a gate for the output too: Qwen3-Next.
    pub gated: bool,
    pub keys: Keys,
    /// How many of a head's dimensions are rotated.
    pub rotary: u64,
    /// Whether the rotated part is joined to the rest, even to an empty rest: GPT-NeoX and Phi-3.
    pub rotary_is_joined: bool,
    pub rotation: Rotation,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QkNorm {
    EachHead,
    /// Over all heads at once: OLMo 2.
    AllHeads,
}

/// The type in which heads are rotated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rotation {
    InOwnType,
    /// The angles are in fp32, and so are their products: OLMo.
    ByFp32Angles,
    /// The heads are first copied to fp32: ModernBERT.
    OnFp32Copies,
}

/// Where a layer's keys and values come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    Own,
    /// One linear layer makes both, and the cache holds each: Gemma 4.
    AlsoValues,
    /// They are an earlier layer's, so it has neither weights nor a cache for them: Gemma 4.
    Reused,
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

/// A mixture of experts. Each has a fused gate if the MLP has any, and the biases of its `up` and `down`.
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
    /// The width that the experts work in, where linear layers lead to it and back: Nemotron-H.
    pub latent_width: Option<u64>,
    /// Whether every expert runs on every token, with most inputs scaled to nothing: Llama 4.
    pub runs_all: bool,
    /// Whether the experts and the shared MLP have three more norms, and the router two scales: Gemma 4.
    pub has_own_norms: bool,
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
        logits: Logits,
        /// Whether a buffer, which is no parameter, is added to the logits: BART.
        bias_buffer: bool,
    },
    /// `hidden → hidden`, the first block's activation and norm, and `hidden → vocabulary`.
    MaskedLm { tied: bool, dense_bias: bool, bias: bool },
    /// The same with `labels` in place of the vocabulary, at one position or at every one: ModernBERT.
    DeepClassifier { labels: u64, per_token: bool, dense_bias: bool },
    /// `hidden → labels` at one position, or over ResNet's pooled features; after `hidden → hidden` if `pooler`.
    Classifier { labels: u64, pooler: bool, bias: bool },
    /// `hidden → labels` at every position.
    TokenClassifier { labels: u64, bias: bool },
    /// The hidden states, with `hidden → hidden` at one position if `pooler`.
    Hidden { pooler: bool },
}

/// What is done to a language model's logits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logits {
    Plain,
    /// Divided by a number: Granite.
    Scaled,
    /// Capped through a tanh: Gemma 2.
    Capped,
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
