use super::*;

#[test]
fn shapes_alone_give_the_count_the_dtype_and_the_dimensions() {
    let mut tensors = llama_safetensors();
    tensors.push(("model.layers.0.self_attn.rotary_emb.inv_freq".into(), vec![32]));
    let model = load_file("net.safetensors", safetensors_file(&tensors, "F16", 2)).unwrap();
    assert_eq!((model.parameters(), model.stored().bytes), (PARAMETERS, Some(2 * PARAMETERS + 64)));
    assert_eq!((model.stored().dtype.as_deref(), model.stored().quantization.as_deref()), (Some("float16"), None));
    assert!(model.approximation().unwrap().contains("no config.json"));
    let positioned = CONFIG.replace(r#", "max_position_embeddings": 128"#, "");
    assert_eq!(model.architecture().body, configured(&positioned).architecture().body);
}

#[test]
fn tensors_of_no_known_layout_still_count_exactly() {
    for rows in [1, 37, 30_001] {
        let file = safetensors_file(&[("dense.kernel".into(), vec![rows, 100])], "F32", 4);
        let model = load_file("net.safetensors", file).unwrap();
        assert_eq!(model.parameters(), rows * 100);
        assert!(model.approximation().unwrap().contains("no known layout"));
    }
}

#[test]
fn integers_mean_quantisation_only_where_they_are_weights() {
    let mixed = |name: &str, rows: u64| {
        let (floats, all) = (2 * 1000 * 100, 2 * 1000 * 100 + 4 * rows * 100);
        let header = json!({
            "dense.weight": {"dtype": "F16", "shape": [1000, 100], "data_offsets": [0, floats]},
            name: {"dtype": "I32", "shape": [rows, 100], "data_offsets": [floats, all]},
        });
        load_file("net.safetensors", with_length(&header.to_string())).unwrap()
    };
    assert_eq!(mixed("lookup", 1).stored().quantization, None);
    let packed = mixed("up.qweight", 500);
    assert_eq!((packed.parameters(), packed.stored().quantized_bits), (500_000, Some(4.0)));
}

#[test]
fn a_folder_its_index_and_any_shard_read_alike() {
    let files = sharded();
    let folder = folder(&files);
    for has_config in [false, true] {
        if has_config {
            fs::write(folder.path().join("config.json"), CONFIG).unwrap();
        }
        for name in ["", files[0].0, files[2].0] {
            let model = load(folder.path().join(name)).unwrap();
            assert_eq!((model.parameters(), model.stored().bytes), (PARAMETERS, Some(2 * PARAMETERS)));
            assert_eq!((model.approximation().is_none(), model.warnings()), (has_config, &[][..]));
        }
    }
}

#[test]
fn a_good_config_outlives_broken_weights() {
    let whole = safetensors_file(&llama_safetensors(), "F32", 4);
    let [index, first, _] = sharded().try_into().unwrap();
    for (mut files, warning) in [
        (vec![("model.safetensors", b"version https://git-lfs.github.com/spec/v1".into())], "Git LFS"),
        (vec![("model.safetensors", whole[..100].into())], "cut short"),
        (vec![("model.safetensors", whole[..10_000].into())], "cut short"),
        (vec![index, first], "is missing"),
    ] {
        files.push(("config.json", CONFIG.into()));
        let model = load(folder(&files)).unwrap();
        assert_eq!(model.parameters(), PARAMETERS);
        assert!(model.warnings()[0].contains(warning), "{:?}", model.warnings());
    }
}

#[test]
fn nonsense_is_refused() {
    let entry = |dtype: &str, shape: &str, offsets: &str| {
        format!(r#""w": {{"dtype": "{dtype}", "shape": [{shape}], "data_offsets": [{offsets}]}}"#)
    };
    let header = |entries: String| with_length(&format!("{{{entries}}}"));
    let messages = [
        vec![1, 2, 3],
        vec![0xff; 64],
        b"<!DOCTYPE html>".into(),
        with_length("[]"),
        with_length("{}"),
        header(format!(r#""__metadata__": {}"#, "[".repeat(100_000))),
        header(entry("F31", "2", "0, 8")),
        header(entry("F32", "-2", "0, 8")),
        header(entry("F32", "2", "8, 0")),
        header(entry("F32", "4294967296, 4294967296", "0, 0")),
        header(entry("F32", &["1"; 9].join(","), "0, 4")),
        header(vec![entry("F32", "2", "0, 8"); 2].join(",")),
    ]
    .map(|bytes| refusal("net.safetensors", bytes));
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn a_huge_header_is_refused_unread() {
    let folder = folder(&[("model.safetensors", (1_u64 << 27).to_le_bytes().into())]);
    let file = fs::File::options().write(true).open(folder.path().join("model.safetensors")).unwrap();
    file.set_len(1 << 28).unwrap();
    assert!(load(&folder).unwrap_err().to_string().contains("more than 64 MiB"));
}

#[test]
fn an_index_stays_in_its_folder_and_within_limits() {
    let index = |map| refusal("model.safetensors.index.json", json!({"weight_map": map}).to_string().into());
    for shard in ["../other.safetensors", "/other.safetensors", "a/../../b", "C:\\other", ""] {
        assert!(index(json!({"w": shard})).contains("not in its folder"), "{shard}");
    }
    assert!(index(json!({})).contains("no shards"));
    assert!(index((0..2000).map(|n| (n.to_string(), n.to_string())).collect()).contains("more than 1024 shards"));
    assert!(refusal("net-1-of-99999999.safetensors", Vec::new()).contains("more than 1024 parts"));
}

#[cfg(unix)]
#[test]
fn pipes_are_refused_without_waiting() {
    for name in ["model.safetensors", "net.gguf", "config.json"] {
        let folder = folder(&[]);
        let path = folder.path().join(name);
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        for source in [folder.path(), &path] {
            assert!(load(source).unwrap_err().to_string().contains("not a file"));
        }
    }
}
