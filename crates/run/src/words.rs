//! The values of settings. A second spelling is that of PyTorch, transformers, Lightning or vLLM, whose configs are read.

use crate::named;

named! {
    /// What a step does.
    #[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
    Mode, "mode" {
        /// Forward, backward and the optimizer.
        #[default]
        Train = "train",
        /// One forward pass, with no gradients.
        Infer = "infer",
        /// Generation: a forward pass that keeps the cache, and only the last position's logits.
        Generate = "generate",
        /// Serving from a paged pool of cache, as vLLM does. It can only be estimated.
        Serve = "serve",
    }
}

named! {
    /// The type of the weights and activations.
    #[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
    Precision, "precision" {
        /// 32-bit floats.
        #[default]
        Fp32 = "fp32" | "float32",
        /// IEEE half floats.
        Fp16 = "fp16" | "float16",
        /// Brain floats.
        Bf16 = "bf16" | "bfloat16",
        /// fp32 weights under autocast to bf16.
        AmpBf16 = "amp-bf16" | "bf16-mixed",
        /// fp32 weights under autocast to fp16.
        AmpFp16 = "amp-fp16" | "fp16-mixed" | "16-mixed",
        /// 8-bit weights in the blocks' linear layers, and bf16 elsewhere.
        Int8 = "int8" | "8bit",
        /// 4-bit weights in the blocks' linear layers, and bf16 elsewhere.
        Int4 = "int4" | "4bit" | "nf4",
    }
}

named! {
    /// How attention is computed.
    #[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
    Attention, "attention" {
        /// PyTorch's fused kernels, which never hold the scores. FlashAttention holds the same.
        #[default]
        Sdpa = "sdpa" | "flash-attention-2",
        /// Operator by operator, holding a score for each pair of tokens.
        Eager = "eager",
    }
}

named! {
    /// Which head a transformers model gets, and so which inputs and labels.
    #[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
    Task, "task" {
        /// The class that the config's `architectures` names.
        #[default]
        Auto = "auto",
        /// Predicting the next token.
        CausalLm = "causal-lm",
        /// Predicting masked tokens.
        MaskedLm = "masked-lm",
        /// One label for a text.
        Classification = "classification",
        /// One label for each token.
        TokenClassification = "token-classification",
        /// Finding a span of the text.
        QuestionAnswering = "question-answering",
        /// Text to text, with an encoder and a decoder.
        Seq2Seq = "seq2seq",
        /// Text about images.
        ImageTextToText = "image-text-to-text",
        /// One label for an image.
        ImageClassification = "image-classification",
        /// One label for a recording.
        AudioClassification = "audio-classification",
        /// Speech to text with a decoder, as in Whisper.
        SpeechSeq2Seq = "speech-seq2seq",
        /// Speech to text with CTC, as in wav2vec 2.0.
        Ctc = "ctc",
        /// No head. The loss is the sum of the outputs.
        Base = "base",
    }
}

named! {
    /// What training splits among several GPUs.
    #[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
    Sharding, "sharding" {
        /// Nothing: each GPU holds the whole model, and buckets for the gradients.
        #[default]
        Ddp = "ddp" | "zero0",
        /// The optimizer's state.
        Zero1 = "zero1",
        /// The gradients too.
        Zero2 = "zero2",
        /// The weights too, as FSDP does.
        Zero3 = "zero3" | "fsdp",
    }
}

named! {
    /// The type of the KV cache's entries.
    #[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
    KvDtype, "cache type" {
        /// That of the activations.
        #[default]
        Auto = "auto",
        /// 32-bit floats.
        Fp32 = "fp32" | "float32",
        /// IEEE half floats.
        Fp16 = "fp16" | "float16",
        /// Brain floats.
        Bf16 = "bf16" | "bfloat16",
        /// 8-bit floats.
        Fp8 = "fp8" | "fp8-e4m3" | "fp8-e5m2",
        /// 8-bit integers.
        Int8 = "int8",
        /// 4-bit integers.
        Int4 = "int4",
    }
}
