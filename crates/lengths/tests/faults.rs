//! No row is dropped, added or misread in silence, and no part of an example goes uncounted.

use batchfit_lengths::{LengthsError, LengthsFile, LengthsReader};

/// A file with this ending, and the reader that it is given to.
struct Case {
    reader: LengthsReader,
    ending: &'static str,
}

fn lengths(ending: &'static str) -> Case {
    Case { reader: LengthsReader::new(), ending }
}

impl Case {
    fn columns(self, columns: &str) -> Self {
        Self { reader: self.reader.with_columns(columns.split(',')), ..self }
    }

    fn format(self, format: &str) -> Self {
        Self { reader: self.reader.with_format(format.parse().unwrap()), ..self }
    }

    fn read(&self, content: &str) -> Result<LengthsFile, LengthsError> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("examples").with_extension(self.ending);
        std::fs::write(&path, content).unwrap();
        self.reader.read_file(path)
    }

    /// Returns the warnings.
    #[track_caller]
    fn gives(&self, content: &str, sources: &[u32], targets: &[u32]) -> String {
        let file = self.read(content).unwrap();
        assert_eq!((file.lengths.source(), file.lengths.target().unwrap_or_default()), (sources, targets));
        file.warnings.join("\n")
    }

    #[track_caller]
    fn refuses(&self, content: &str, line: u64, words: &str) {
        let error = self.read(content).unwrap_err();
        assert!(error.line() == Some(line) && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_row_that_starts_like_a_comment_is_a_row() {
    let csv = lengths("csv");
    csv.gives("text,length\nyes,9\n\"# Title, and more\",31\n# Notes,4\n", &[9, 31, 4], &[]);
    csv.gives("# made on Monday\n# seed, 42\ntext,length\n# Notes,4\n", &[4], &[]);
    csv.gives("# seed, 42\n12,7\n30,9\n", &[12, 30], &[7, 9]);
    csv.gives("# id,frames\n71,9\n15,4\n", &[9, 4], &[]);
    csv.refuses("length\n9\n# 31\n4\n", 3, "comment");
    csv.refuses("text,length\n# Notes,\nyes,9\n", 2, "missing");
    csv.columns("2").gives("# Notes,4\nyes,9\n", &[4, 9], &[]);
}

#[test]
fn an_empty_length_is_an_error() {
    let csv = lengths("csv");
    csv.refuses("length\n9\n\"\"\n4\n", 3, "missing");
    csv.refuses("\"\"\n9\n4\n", 1, "missing");
    csv.refuses("12 tokens\n9\n4\n", 1, "`12 tokens`");
    csv.refuses("N/A\n9\n4\n", 1, "`N/A`");
    csv.refuses("source,target\n9,1\n\"\",\"\"\n4,2\n", 3, "missing");
    csv.refuses("text,length\nsummary,N/A\nyes,9\n", 2, "`N/A`");
    csv.columns("2").refuses("yes,\nno,9\n", 1, "`2`");
}

#[test]
fn blank_rows_are_passed_over_only_in_a_table() {
    assert!(lengths("csv").gives("source,target\n9,1\n,\n4,2\n", &[9, 4], &[1, 2]).contains("line 3"));
    assert!(lengths("csv").gives("9\n\n4\n", &[9, 4], &[]).contains("line 2"));
    assert_eq!(lengths("txt").gives("\n9\n4\n\n \n", &[9, 4], &[]), "");
    lengths("txt").refuses("9\n\n4\n", 2, "--format csv");
    lengths("txt").format("csv").gives("9\n\n4\n", &[9, 4], &[]);
}

#[test]
fn a_stray_quotation_mark_joins_no_rows() {
    let (csv, tsv) = (lengths("csv"), lengths("tsv"));
    tsv.refuses("text\tlength\n\"Stop\t9\nnow\t31\nplease\"\t4\n", 2, "quotation mark");
    csv.refuses("text,length\n\"Stop,9\nnow,31\nplease\",4\n", 2, "quotation mark");
    csv.refuses("length,text\n9,\"Stop\n31,now\n", 2, "does not close");
    tsv.gives("length\ttext\n9\t\"Stop\n31\tnow\n", &[9, 31], &[]);
    tsv.gives("text\tlength\n\"Stop\t9\nsay \"no\" now\t31\nyes\t4\n", &[9, 31, 4], &[]);
    csv.gives("text,length\n\"one, \"\"two\"\"\nthree\",9\n5\" nail,4\n", &[9, 4], &[]);
    let many = format!("text,length\n{}", "\"a\nb\",3\n".repeat(30_000));
    csv.gives(&many, &[3; 30_000], &[]);
    csv.refuses(&(many + "\"c,1\nd,2\n"), 60_002, "does not close");
}

#[test]
fn one_json_value_is_not_taken_for_one_example() {
    let json = lengths("json");
    json.refuses(r#"{"lengths": [9, 31, 4]}"#, 1, "one example a line");
    json.refuses("{\"n_tokens\": [9, 31]}\n{\"n_tokens\": [4]}", 1, "one example a line");
    json.refuses(r#"{"source": [9, 31, 4], "target": [1, 2, 3]}"#, 1, "one example a line");
    json.refuses("[[9, 1], [31, 2]]", 1, "one example a line");
    json.refuses("[9, 31]", 1, "one example a line");
    json.refuses(r#"{"a.wav": 9, "b.wav": 31}"#, 1, "--columns");
    json.gives(r#"{"input_ids": [9, 31, 4]}"#, &[3], &[]);
}

#[test]
fn a_mark_for_thousands_is_not_taken_for_a_separator() {
    let text = lengths("txt");
    text.refuses("2,300\n7,125\n", 1, "one length of 2300, or a source of 2 and a target of 300");
    text.refuses("2 300\n7 125\n", 1, "one length of 2300");
    text.refuses("length\n2,300\n7,125\n", 2, "thousands");
    text.refuses("800\n2,300\n", 2, "thousands");
    text.refuses("2,300\n800\n", 1, "thousands");
    text.refuses("text,length\nyes,2,300\nno,7,125\n", 2, "3 cells");
    text.gives("2,300\n7,25\n", &[2, 7], &[300, 25]);
    text.gives("source,target\n2,300\n7,125\n", &[2, 7], &[300, 125]);
    text.columns("1,2").gives("2,300\n7,125\n", &[2, 7], &[300, 125]);
}

#[test]
fn an_id_is_no_length() {
    let csv = lengths("csv");
    for id in ["clip_id", "utteranceId", "uid", "Unnamed: 0", "", "#"] {
        csv.gives(&format!("{id},frames\n507,9\n112,31\n"), &[9, 31], &[]);
    }
    csv.refuses("clip,frames\n507,9\n112,31\n", 1, "--columns");
    csv.refuses("1,9\n2,31\n3,4\n", 1, "--columns 2");
    csv.refuses("0\n9\n31\n", 1, "pandas");
    csv.refuses("0,1\n9,2\n31,4\n", 1, "pandas");
    csv.columns("2").gives("1,9\n2,31\n3,4\n", &[9, 31, 4], &[]);
}

#[test]
fn both_answers_of_preference_data_count() {
    let warnings = lengths("csv").gives("prompt_len,chosen_len,rejected_len\n40,3,8\n10,6,2\n", &[80, 20], &[16, 12]);
    assert!(warnings.contains("2 sequences"));
    lengths("csv").gives("chosen,rejected,score_chosen\n3,8,1\n", &[16], &[]);
    let ids =
        r#"{"prompt_input_ids": [1], "chosen_input_ids": [1, 2], "chosen_labels": [1, 2], "rejected_input_ids": [3]}"#;
    lengths("jsonl").gives(ids, &[2], &[4]);
}

#[test]
fn a_column_that_may_belong_to_the_example_is_counted_or_refused() {
    let (csv, jsonl) = (lengths("csv"), lengths("jsonl"));
    csv.refuses("prompt_len,chosen_len,rejected\n1,2,some words\n", 1, "`rejected`");
    csv.refuses("source,reply\n1,2\n", 1, "`reply`");
    csv.refuses("src_len,history,tgt_len\n1,2,3\n", 1, "`history`");
    csv.refuses("prompt_len,response\n1,some words\n", 1, "`response`");
    csv.refuses(&format!("source,history\n{}1,5\n", "1,\n".repeat(300)), 302, "`history`");
    csv.gives("question_len,document_len,answer_len\n1,20,3\n", &[21], &[3]);
    csv.gives("text,source,length,score\n42,wiki,1,0.5\na b,web,2,1\n", &[1, 2], &[]);
    jsonl.refuses("{\"source\": 1}\n{\"source\": 2, \"target\": 9}\n", 2, "another number");
    jsonl.refuses("{\"source\": 1}\n{\"source\": 2, \"history\": 9}\n", 2, "`history`");
    jsonl.gives("{\"prompt\": 1}\n{\"prompt\": 2, \"system\": 9}\n{\"prompt\": 3}\n", &[1, 11, 3], &[]);
    jsonl.gives(r#"{"input_ids": [4, 5], "length": 2, "text": "a b", "source": "web"}"#, &[2], &[]);
    // Padded to one length, but two sequences.
    assert!(jsonl.gives(r#"{"input_ids": [4, 5, 0], "labels": [8, 9, -100]}"#, &[3], &[3]).contains("--columns"));
}

#[cfg(feature = "tokenizer")]
mod with_a_tokenizer {
    use super::*;

    /// Each word is a token.
    fn texts(ending: &'static str) -> Case {
        let tokenizer = r#"{
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
        }"#;
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("tokenizer.json"), tokenizer).unwrap();
        Case { reader: LengthsReader::new().with_tokenizer(folder.path().to_str().unwrap()).unwrap(), ending }
    }

    #[test]
    fn a_quoted_text_of_several_lines_is_one_example() {
        let tsv = texts("tsv");
        tsv.gives("text\n\"up and\n\ndown\"\nleft\n", &[3, 1], &[]);
        tsv.gives("source\ttarget\n\"up and\ndown\"\tleft\n", &[3], &[1]);
        tsv.gives("source\ttarget\n\"up and\tdown\nleft\tright\n", &[2, 1], &[1, 1]);
        tsv.refuses("source\ttarget\n\"up and\tdown\nleft\"\tright\n", 2, "quotation mark");
        texts("csv").gives("id,text\n1,\"up; and|\ndown, too\"\n2,a;b|c\n", &[4, 1], &[]);
    }

    #[test]
    fn an_empty_text_is_an_example() {
        texts("csv").gives("text\nup and down\n\"\"\nleft\n\"\"\n", &[3, 0, 1, 0], &[]);
        texts("csv").gives("prompt,completion\nup,\n,\n\nleft,right\n,\n", &[1, 0, 1], &[0, 0, 1]);
        texts("jsonl").gives("{\"text\": \"\"}\n\n{\"text\": \"up\"}\n", &[0, 1], &[]);
        texts("jsonl").refuses("{\"text\": \"up\"}\n{\"text\": null}\n", 2, "missing");
        assert!(texts("txt").gives("up and down\n\n \nleft\n\n", &[3, 0, 0, 1], &[]).contains("line 2"));
    }

    #[test]
    fn metadata_is_not_measured() {
        let jsonl = texts("jsonl");
        jsonl.gives(r#"{"source": "news", "text": "up and down", "url": "a.org", "meta": {"a": 1}}"#, &[3], &[]);
        jsonl.gives(r#"{"source": "news", "body": "up and down", "label": "good", "stars": 5}"#, &[3], &[]);
        jsonl.gives(r#"{"source": "news", "prompt": "up and", "answer": 7000}"#, &[2], &[1]);
        jsonl.gives(r#"{"source": "up", "target": "and down"}"#, &[1], &[2]);
        texts("csv").gives("source,text\nnews,up and down\n", &[3], &[]);
        jsonl.refuses("{\"text\": \"a\", \"source\": \"b\"}\n{\"text\": \"a\", \"source\": \"b c d\"}", 2, "--columns");
        jsonl.refuses(r#"{"task": "add them up", "solution": "one two three"}"#, 1, "--columns");
        jsonl.refuses(r#"{"prompt": "up", "messages": [{"content": "up"}]}"#, 1, "chat template");
    }

    #[test]
    fn both_answers_count_as_text_too() {
        texts("jsonl").gives(r#"{"prompt": "a b c", "chosen": "d", "rejected": "e f", "source": "web"}"#, &[6], &[4]);
        texts("csv").gives("system,question,chosen,rejected\na,b c,d e f g,h\n", &[6], &[8]);
        texts("jsonl").refuses(r#"{"prompt": "a", "chosen": [{"content": "b"}], "rejected": []}"#, 1, "chat template");
    }

    #[test]
    fn a_header_is_not_taken_for_an_example() {
        texts("csv").refuses("review,sentiment\nup and down,good\n", 1, "may be a header");
        texts("csv").columns("1").refuses("review,sentiment\nup and down,good\n", 1, "may be a header");
        texts("csv").columns("review").gives("review,sentiment\nup and down,good\n", &[3], &[]);
        texts("txt").refuses("text\nup and down\n", 1, "--format text");
        texts("txt").format("text").gives("text\nup and down\n", &[1, 3], &[]);
        texts("txt").gives("My texts\nprompt\tcompletion\nup and\tdown\n", &[2], &[1]);
        texts("csv").gives("My data\ntext\nup and down\n", &[3], &[]);
        texts("tsv").columns("1,2").gives("up and down\tauf und ab\nleft\tlinks\n", &[3, 1], &[3, 1]);
        texts("tsv").refuses("clip7\tup and down\nclip2\tleft\n", 1, "--columns");
    }

    #[test]
    fn lengths_are_not_tokenized() {
        texts("csv").refuses("source,target\n900,31\n", 1, "leave out --tokenizer");
        texts("txt").refuses("900\n31\n", 1, "leave out --tokenizer");
        texts("jsonl").refuses(r#"{"id": "a", "length": 900}"#, 1, "leave out --tokenizer");
    }
}
