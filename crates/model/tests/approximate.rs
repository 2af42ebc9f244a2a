//! Models that are known only roughly: unknown families, and a bare parameter count.

use batchfit_model::architecture::{Body, Gate, Stack};
use batchfit_model::{Model, ModelConfig, ModelError, RoughModel};
use serde_json::{Value, json};

fn describe(config: &Value) -> Result<Model, ModelError> {
    Model::from_config(&ModelConfig::from_json("net", &config.to_string())?)
}

fn stack(model: &Model) -> &Stack {
    match &model.architecture().body {
        Body::Single(stack) => stack,
        other => panic!("{other:?}"),
    }
}

/// The counts are those of transformers 5.27.
#[test]
fn an_unknown_family_is_labelled_and_within_a_percent() {
    let gptj = json!({
        "model_type": "gptj", "vocab_size": 50400, "n_positions": 2048, "n_embd": 4096, "n_layer": 28, "n_head": 16,
        "rotary_dim": 64, "activation_function": "gelu_new", "tie_word_embeddings": false,
    });
    let olmoe = json!({
        "model_type": "olmoe", "vocab_size": 50304, "hidden_size": 2048, "intermediate_size": 2048,
        "num_hidden_layers": 16, "num_attention_heads": 16, "num_experts": 64, "num_experts_per_tok": 8,
        "rms_norm_eps": 1e-5, "tie_word_embeddings": false,
    });
    let mpnet = json!({
        "model_type": "mpnet", "architectures": ["MPNetForMaskedLM"], "vocab_size": 30527, "hidden_size": 768,
        "num_hidden_layers": 12, "num_attention_heads": 12, "max_position_embeddings": 512,
    });
    let pegasus = json!({
        "model_type": "pegasus", "is_encoder_decoder": true, "vocab_size": 50265, "d_model": 1024,
        "encoder_layers": 12, "encoder_attention_heads": 16, "encoder_ffn_dim": 4096, "max_position_embeddings": 1024,
    });
    let deit = json!({
        "model_type": "deit", "image_size": 224, "patch_size": 16, "hidden_size": 768, "num_hidden_layers": 12,
        "num_attention_heads": 12,
    });
    let llava = json!({
        "model_type": "llava", "text_config": {"model_type": "llama"},
        "vision_config": {"hidden_size": 1024, "num_hidden_layers": 24},
    });
    for (config, parameters, label) in [
        (gptj, 6_050_882_784_u64, "a decoder"),
        (olmoe, 13_361_612_800_u64, "64 experts"),
        (mpnet, 109_516_991_u64, "BERT-like"),
        (pegasus, 406_287_360_u64, "an encoder-decoder"),
        (deit, 85_801_730_u64, "ViT-like"),
        (llava, 7_062_902_784_u64, "vision tower"),
    ] {
        let model = describe(&config).unwrap();
        assert!(model.parameters().abs_diff(parameters) < parameters / 100, "{config}: {}", model.parameters());
        assert!(model.approximation().unwrap().contains(label), "{:?}", model.approximation());
    }
}

#[test]
fn what_is_no_transformer_or_has_no_dimensions_points_to_params() {
    for config in [
        json!({"model_type": "mamba2", "hidden_size": 64, "num_hidden_layers": 2, "num_heads": 4, "state_size": 16}),
        json!({"model_type": "convnext", "hidden_sizes": [96, 192], "depths": [3, 3]}),
        json!({"model_type": "novel", "hidden_size": 64, "num_attention_heads": 4}),
    ] {
        let error = describe(&config).unwrap_err();
        assert!(error.to_string().contains("`--params`"), "{error}");
    }
}

#[test]
fn an_unknown_head_or_activation_is_labelled() {
    for (config, label) in [
        (json!({"model_type": "bert", "architectures": ["BertForPreTraining"]}), "`BertForPreTraining`"),
        (json!({"model_type": "llama", "hidden_act": "mish"}), "`mish`"),
    ] {
        assert!(describe(&config).unwrap().approximation().unwrap().contains(label), "{config}");
    }
}

#[test]
fn a_rough_model_of_any_size_has_that_size_and_usual_proportions() {
    let sizes = std::iter::successors(Some(1_000_000_u64), |size| Some(size + size / 9));
    for parameters in sizes.take_while(|size| *size < 10_u64.pow(13)).chain([10_u64.pow(13)]) {
        let model = Model::rough(&RoughModel::new(parameters)).unwrap();
        let (stack, label) = (stack(&model), model.approximation().unwrap());
        let block = stack.blocks[0];
        assert_eq!(model.parameters(), parameters);
        assert!(model.architecture().idle_parameters < parameters / 100, "{label}");
        assert!((3..6).contains(&(block.mlp.unwrap().width / stack.hidden)), "{label}");
        assert!(block.attention().unwrap().heads.is_multiple_of(block.attention().unwrap().kv_heads), "{label}");
    }
}

#[test]
fn a_rough_model_keeps_the_dimensions_that_are_given() {
    for (parameters, hidden, layers, inner, gated) in [
        (8_000_000_000, 4096, 32, 14336, true),
        (7_000_000_000, 4096, 32, 11008, true),
        (500_000_000, 896, 24, 4864, true),
        (1_500_000_000, 1600, 48, 6400, false),
    ] {
        for given in 1..8 {
            let (mut rough, [has_hidden, has_layers, has_inner]) =
                (RoughModel::new(parameters), [1, 2, 4].map(|bit| given & bit != 0));
            rough = if has_hidden { rough.with_hidden_size(hidden) } else { rough };
            rough = if has_layers { rough.with_layers(layers) } else { rough };
            rough = if has_inner { rough.with_intermediate_size(inner) } else { rough };
            let model = Model::rough(&rough).unwrap();
            let (stack, mlp) = (stack(&model), stack(&model).blocks[0].mlp.unwrap());
            assert_eq!(model.parameters(), parameters);
            assert!(!has_hidden || stack.hidden == hidden, "{rough:?}");
            assert!(!has_layers || stack.blocks.len() as u64 == layers, "{rough:?}");
            assert!(!has_inner || mlp.width == inner, "{rough:?}");
            assert!(given != 7 || (mlp.gate != Gate::None) == gated, "{rough:?}");
        }
    }
}

#[test]
fn a_rough_model_that_cannot_exist_is_refused() {
    let seven = || RoughModel::new(7_000_000_000);
    for (rough, cause) in [
        (RoughModel::new(7), "from 1000000"),
        (RoughModel::new(u64::MAX), "from 1000000"),
        (seven().with_layers(0), "number of layers is 0"),
        (seven().with_hidden_size(65536).with_layers(80), "those dimensions"),
        (seven().with_hidden_size(256).with_layers(2), "those dimensions"),
        (seven().with_hidden_size(4096).with_vocabulary(4_000_000), "those dimensions"),
    ] {
        let error = Model::rough(&rough).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
