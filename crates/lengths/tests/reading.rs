//! Files as programs, spreadsheets and people write them.

use batchfit_lengths::{LengthsError, LengthsReader};

type Read = (Vec<u32>, Option<Vec<u32>>);

fn read_with(reader: &LengthsReader, bytes: &[u8]) -> Result<Read, LengthsError> {
    let lengths = reader.read(bytes)?.lengths;
    Ok((lengths.source().to_vec(), lengths.target().map(<[u32]>::to_vec)))
}

fn read(text: &str) -> Result<Read, LengthsError> {
    read_with(&LengthsReader::new(), text.as_bytes())
}

#[test]
fn every_form_of_two_columns_reads_alike() {
    let forms = [
        "source,target\n12,7\n1300,9",
        "12,7\n1300,9\n",
        "12 7\n  1300   9\n",
        "12, 7\r1300, 9\r",
        "\u{feff}Source\tTarget\r\n12\t7\r\n\r\n1300\t9\r\n",
        "sep=;\nSOURCE;TARGET;;\n12,0;7;;\n;;;\n1 300;9,00;;\n",
        "Token lengths,\nExported,2026\n,\n\"source\",\"target\"\n\"12\",\"7\"\n\"1,300\",\"9\"\n",
        "Lengths of the training set, by example\n\nen,de\n12.0,7.0\n1.3E+03,9\n",
        "My lengths\n12,7\n1300,9\n",
        "# made by count.py\n,tgt_len,src_len\n0,7,12\n1,9,1300\n",
        "id|text|inputLength|label|label_length\na|one, two|12|0|7\nb|\"three\nfour\"|1300|1|9\n",
        "text,en_tokens,de_tokens\na,12,7\nb,1300,9\n",
        "{\"target\": 7, \"source\": 12}\n\n{\"source\": \"1300\", \"id\": [[]], \"target\": 9.0}\n",
        "[12, 7]\n[1300, 9]\n",
        ",0,1\n0,12,7\n1,1300,9\n",
        "id,source,target\na,12,7\nb,1300,9\nTotal,1312,16\n",
        "instruction_len,input_len,output_len\n12,0,7\n1000,300,9\n",
    ];
    let expected = Ok((vec![12, 1300], Some(vec![7, 9])));
    forms.iter().for_each(|form| assert_eq!(read(form), expected, "{form:?}"));
    let utf16: Vec<_> = forms[4].encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read_with(&LengthsReader::new(), &utf16), expected);
}

#[test]
fn every_form_of_one_column_reads_alike() {
    let forms = [
        "3\n0\n",
        "length\n3\n0\n",
        "Sequence length\n3\n0\n",
        "length;\n3;\n0;\n",
        "words\n3\n0",
        "Lengths\n\nn_tokens\n3\n0\n",
        "index,length\n0,3\n1,0\n",
        ",0\n0,3\n1,0\n",
    ];
    forms.iter().for_each(|form| assert_eq!(read(form), Ok((vec![3, 0], None)), "{form:?}"));
    for beside in [r#""labels": [-100, 6, 7]"#, r#""labels": 700"#, r#""attention_mask": [1, 1, 1]"#] {
        assert_eq!(read(&format!(r#"{{"input_ids": [5, 6, 7], {beside}}}"#)), Ok((vec![3], None)), "{beside}");
    }
}

#[test]
fn columns_are_chosen_by_name_or_number_and_never_dropped_in_silence() {
    let table = b"a,b,c\n1,2,3\n";
    assert_eq!(read_with(&LengthsReader::new().with_columns(["C", "1"]), table), Ok((vec![3], Some(vec![1]))));
    assert!(read_with(&LengthsReader::new(), table).unwrap_err().to_string().contains("name the columns"));
    assert!(read_with(&LengthsReader::new().with_columns(["d"]), table).unwrap_err().to_string().contains("`a`, `b`"));
    assert_eq!(read_with(&LengthsReader::new().with_columns(["a+c", "b"]), table), Ok((vec![4], Some(vec![2]))));
    assert_eq!(read("0,120\n1,300\n2,40\n"), Ok((vec![120, 300, 40], None)));
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    let cases = [
        ("source,target\r\n\r\n1,2\r\n\r\n\r\n3,x\r\n", 6, "`x` is not a length"),
        ("source,target\nabc,def\n1,2\n", 2, "`abc`"),
        ("en,de\nabc,def\n1,2\n", 2, "`abc`"),
        ("abc,2\n1,2\n", 1, "`abc`"),
        ("12O\n300\n40\n", 1, "`12O`"),
        ("1,200\n2,300\n1,024\n", 3, "in thousands"),
        ("{\"messages\": [{\"role\": \"user\"}]}\n", 1, "chat template"),
        ("5\n#N/A\n", 2, "`#N/A`"),
        ("5\n-3\n", 2, "`-3`"),
        ("5\n2.5", 2, "`2.5`"),
        ("5\nnan\n", 2, "`nan`"),
        ("5\n6\n99999999999\n", 3, "to 4294967295"),
        ("source;target\n1.200;5\n", 2, "may be a fraction or 1200"),
        ("1,2\n3\n", 2, "missing"),
        ("length\n12\n1,200\n13\n", 3, "2 cells"),
        ("source,target\n1,2\nsource,target\n3,4\n", 3, "`source`"),
        ("text,length\n\"a\nb\",1\n\"c\nd\",x\n", 4, "`x`"),
        ("{\"source\": 1}\n\n{\"source\": 2\n", 3, "not JSON"),
        ("{\"source\": 1, \"target\": 1}\n{\"source\": 2}\n", 2, "`target` is missing"),
        ("{\"source\": null}\n", 1, "`null`"),
        ("{\"input_ids\": [1]}\n{\"input_ids\": []}\n", 2, "`input_ids` is an empty list"),
        ("[1, 2]\n3\n", 2, "another number"),
        ("[1, 2, 3]\n", 1, "one example a line"),
    ];
    for (text, line, words) in cases {
        let error = read(text).unwrap_err();
        assert!(error.line() == Some(line) && error.to_string().contains(words), "{text:?}: {error}");
    }
}

#[test]
fn what_holds_no_lengths_is_refused() {
    for (text, words) in [("", "no examples"), ("source,target\n", "no examples"), ("PK\x03\x04", "workbook")] {
        assert!(read(text).unwrap_err().to_string().contains(words), "{text:?}");
    }
    assert!(read("[\n  {\"source\": 1}\n]").unwrap_err().to_string().contains("one JSON array"));
    let unclosed = format!("length\n\"{}", ("1".repeat(1023) + "\n").repeat(66 << 10));
    assert!(read(&unclosed).unwrap_err().to_string().contains("line 2: the row is longer than 64 MiB"));
    assert!(read(&"[".repeat(100_000)).unwrap_err().to_string().contains("recursion limit"));
    assert!(LengthsReader::new().read(std::io::repeat(b'1')).unwrap_err().to_string().contains("longer than 64 MiB"));
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    std::io::copy(&mut flate2::read::GzEncoder::new(bytes, flate2::Compression::fast()), &mut packed).unwrap();
    packed
}

#[test]
fn gzip_is_read_whole_or_refused_with_its_line_and_limits_apply_to_what_it_holds() {
    let reader = LengthsReader::new();
    let members = [gzipped(b"source,target\r\n12,7\n"), gzipped(b"30,9\n")].concat();
    assert_eq!(read_with(&reader, &members), Ok((vec![12, 30], Some(vec![7, 9]))));

    let packed = gzipped((0..50_000).map(|row| format!("{}\n", 1 + row * 7919 % 1000)).collect::<String>().as_bytes());
    for lost in [1, 8, packed.len() / 2, packed.len() - 5] {
        let error = read_with(&reader, &packed[..packed.len() - lost]).unwrap_err();
        assert!(error.line().is_some() && error.to_string().contains("damaged"), "{lost}: {error}");
    }
    for (byte, words) in [(b'1', "longer than 64 MiB"), (b'\n', "are blank")] {
        let bomb = [gzipped(b"length\n5\n"), gzipped(&[byte; 1 << 20]).repeat(4000)].concat();
        assert!(read_with(&reader, &bomb).unwrap_err().to_string().contains(words));
    }
}

#[test]
#[cfg(feature = "tokenizer")]
fn text_is_counted_without_the_padding_and_truncation_that_the_tokenizer_was_saved_with() {
    let folder = tempfile::tempdir().unwrap();
    let tokenizer = r#"{
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 9}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "?"},
        "post_processor": {"type": "BertProcessing", "sep": ["?", 0], "cls": ["?", 0]},
        "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    }"#;
    std::fs::write(folder.path().join("tokenizer.json"), tokenizer).unwrap();
    let reader = LengthsReader::new().with_tokenizer(folder.path().to_str().unwrap()).unwrap();
    let count = |text: &str| read_with(&reader, text.as_bytes()).unwrap();
    assert_eq!(count("one, two, three\n\n# four\n"), (vec![5, 2, 4], None));
    for form in [
        "id,prompt,completion\n1,\"a b, c\",d\n",
        "source\ttarget\n\"a b c\td\n",
        "{\"id\": 1, \"prompt\": \"a b c\", \"completion\": \"d\"}",
        "{\"instruction\": \"a b c\", \"input\": \"\", \"output\": \"d\"}",
    ] {
        assert_eq!(count(form), (vec![5], Some(vec![3])), "{form:?}");
    }
    assert_eq!(count(&"[\"a b c\", \"d\"]\n".repeat(2)), (vec![5, 5], Some(vec![3, 3])));
    // A pair has one more special token, between its parts.
    assert_eq!(count("question,context,answer\na,b c,d\n"), (vec![6], Some(vec![3])));
    assert_eq!(count(&"a\nb c\n".repeat(1500)).0, [3, 4].repeat(1500));
    assert_eq!(read_with(&reader, b"fine\ncaf\xe9\n").unwrap_err().line(), Some(2));
}
