use super::*;
use crate::architecture::{Block, Body};

/// Five norms of 256 in F32, and the rest at 4.5 bits.
const BYTES: u64 = 1280 * 4 + (PARAMETERS - 1280) * 9 / 16;

fn first_block(model: &Model) -> Block {
    let Body::Single(stack) = &model.architecture().body else { panic!("{model:?}") };
    stack.blocks[0]
}

#[test]
fn metadata_describes_the_same_model_as_its_config() {
    let mut version_2 = Gguf::of("llama").with_tokens(300).bytes();
    version_2[4] = 2;
    for (name, bytes) in [("Net.GGUF", Gguf::of("llama").with_tokens(5000).bytes()), ("sha256-0123", version_2)] {
        let model = load_file(name, bytes).unwrap();
        assert_eq!(model.architecture(), configured(CONFIG).architecture());
        assert_eq!((model.parameters(), model.stored().bytes), (PARAMETERS, Some(BYTES)));
        assert_eq!((model.stored().quantization.as_deref(), model.stored().quantized_bits), (Some("Q4_K"), Some(4.5)));
        assert!(model.warnings().is_empty());
    }
}

#[test]
fn windows_experts_and_tied_outputs_are_recognised() {
    let mut windowed = Gguf::of("llama").size("llama.attention.sliding_window", 64);
    windowed.tensors.retain(|(name, _)| name != "output.weight");
    let model = load_file("net.gguf", windowed.bytes()).unwrap();
    assert_eq!((model.family(), first_block(&model).attention().unwrap().window), ("mistral", Some(64)));
    assert_eq!((model.parameters(), model.approximation()), (PARAMETERS - 320 * 256, None));

    let mut mixed = Gguf::of("llama").size("llama.expert_count", 4).size("llama.expert_used_count", 3);
    for (name, shape) in &mut mixed.tensors {
        if name.contains("ffn_") && shape.len() == 2 {
            shape.insert(0, 4);
        }
    }
    mixed.tensors.extend((0..2).map(|layer| (format!("blk.{layer}.ffn_gate_inp.weight"), vec![4, 256])));
    let model = load_file("net.gguf", mixed.bytes()).unwrap();
    let experts = first_block(&model).mlp.unwrap().experts.unwrap();
    assert_eq!((model.family(), experts.count, experts.active, model.approximation()), ("mixtral", 4, 3, None));
}

#[test]
fn an_unknown_architecture_is_labelled_and_keeps_the_count_of_its_tensors() {
    let mut file = Gguf::of("novel");
    file.tensors.push(("blk.0.mixer.weight".into(), vec![1024, 256]));
    let model = load_file("net.gguf", file.bytes()).unwrap();
    assert_eq!((model.parameters(), first_block(&model).attention().unwrap().kv_heads), (PARAMETERS + 1024 * 256, 2));
    assert!(model.approximation().is_some() && model.architecture().idle_parameters < 2048, "{model:?}");
}

#[test]
fn any_part_of_a_split_stands_for_all() {
    let mut first = Gguf::of("llama").set("split.count", 2, &[2, 0]);
    let second = Gguf { tensors: first.tensors.split_off(9), ..Gguf::default() };
    let names = ["net-00001-of-00002.gguf", "net-00002-of-00002.gguf"];
    let folder = folder(&[(names[0], first.bytes()), (names[1], second.bytes()), ("mmproj-f16.gguf", Vec::new())]);
    for name in ["", names[0], names[1]] {
        assert_eq!(load(folder.path().join(name)).unwrap().stored().bytes, Some(BYTES));
    }
    fs::remove_file(folder.path().join(names[1])).unwrap();
    assert!(load(&folder).unwrap_err().to_string().contains("00002-of-00002.gguf is missing"));
    assert!(refusal("renamed.gguf", first.bytes()).contains("one of 2 parts"));
}

#[test]
fn a_folder_of_several_needs_a_choice_even_beside_a_stub_of_a_config() {
    let file = Gguf::of("llama").bytes();
    let folder = folder(&[("q4.gguf", file.clone()), ("config.json", br#"{"model_type": "llama"}"#.into())]);
    assert_eq!(load(&folder).unwrap().parameters(), PARAMETERS);
    fs::write(folder.path().join("q8.gguf"), file).unwrap();
    assert!(load(&folder).unwrap_err().to_string().contains("several models (q4.gguf, q8.gguf)"));
}

#[test]
fn every_cut_inside_the_header_is_refused() {
    let file = Gguf::of("llama").with_tokens(3).bytes();
    let padded_header = file.len() - BYTES as usize;
    for length in 1..padded_header - 32 {
        let error = Model::from_gguf_bytes(&file[..length]).unwrap_err();
        assert!(error.to_string().contains("cut short"), "{length}: {error}");
    }
    let without_weights = Model::from_gguf_bytes(&file[..padded_header]).unwrap();
    assert!(without_weights.warnings()[0].contains("cut short"));
}

#[test]
fn nonsense_is_refused() {
    let patched = |at: usize, bytes: &[u8]| {
        let mut file = Gguf::of("llama").bytes();
        file[at..at + bytes.len()].copy_from_slice(bytes);
        file
    };
    let with = |key, kind, value: &[u8]| Gguf::of("llama").set(key, kind, value).bytes();
    let one_tensor = |shape: [u64; 2], kind: u32| {
        let mut file = [&b"GGUF\x03\0\0\0"[..], &1_u64.to_le_bytes(), &[0; 8], &text("w"), &[2, 0, 0, 0]].concat();
        file.extend(shape.map(u64::to_le_bytes).concat().into_iter().chain(kind.to_le_bytes()).chain([0; 8]));
        file
    };
    let messages = [
        Vec::new(),
        b"version https://git-lfs.github.com/spec/v1".into(),
        patched(0, b"GGML"),
        patched(4, &[1]),
        patched(4, &[0, 0, 0, 3]),
        patched(8, &[0xff; 8]),
        patched(16, &[0xff; 8]),
        patched(24, &[0xff; 8]),
        with("x", 13, &[]),
        with("x", 9, &list(8, 1 << 40, &[])),
        with("x", 9, &list(9, 1, &[]).repeat(100)),
        with("general.alignment", 4, &[0; 4]),
        with("general.type", 8, &text("adapter")),
        with("llama.attention.head_count", 4, &[0; 4]),
        with("llama.block_count", 4, &[0xff; 4]),
        one_tensor([1 << 40, 1 << 40], 0),
        one_tensor([100, 2], 12),
        one_tensor([256, 2], 999),
        one_tensor([256, 2], 0),
    ]
    .map(|bytes| refusal("net.gguf", bytes));
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn each_layer_has_the_keys_that_the_file_lists_for_it() {
    let listing = |architecture: &str, heads: [u32; 2]| {
        let numbers = list(4, 2, &heads.map(u32::to_le_bytes).concat());
        Gguf::of(architecture).set(&format!("{architecture}.attention.head_count_kv"), 9, &numbers)
    };
    let mixers = |file: Gguf| {
        let model = load_file("net.gguf", file.bytes()).unwrap();
        let Body::Single(stack) = &model.architecture().body else { panic!("{model:?}") };
        let sizes =
            |block: &Block| (block.attention().map(|it| it.kv_heads), block.recurrent().map(|it| it.channels()));
        stack.blocks.iter().map(sizes).collect::<Vec<_>>()
    };
    assert_eq!(mixers(listing("llama", [1, 2])), [(Some(1), None), (Some(2), None)]);
    assert_eq!(mixers(listing("novel", [0, 2])), [(None, None), (Some(2), None)]);

    let mut convolving = listing("lfm2", [0, 2]).size("lfm2.shortconv.l_cache", 3);
    convolving.tensors.push(("blk.0.shortconv.in_proj.weight".into(), vec![256, 256]));
    assert_eq!(mixers(convolving), [(None, Some(256)), (Some(2), None)]);

    // Qwen3.5 gives one number of heads, and only its tensors tell the layers apart.
    let sizes =
        [("inner_size", 128), ("time_step_rank", 4), ("group_count", 2), ("state_size", 16), ("conv_kernel", 4)];
    let mut linear =
        sizes.into_iter().fold(Gguf::of("qwen35"), |file, (key, size)| file.size(&format!("qwen35.ssm.{key}"), size));
    linear.tensors.iter_mut().for_each(|(name, _)| *name = name.replace("blk.0.attn_k", "blk.0.ssm_out"));
    assert_eq!(
        mixers(linear.size("qwen35.attention.key_length", 64)),
        [(None, Some(128 + 2 * 2 * 16)), (Some(2), None)]
    );
}
