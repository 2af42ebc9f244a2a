//! The words around a message that change what it means.

use super::text::{Pattern, any_of};

macro_rules! memory_failure {
    () => {
        r"(?:\w+\.)*(?:oom[-_ ]?kill\w*|ooms?|out.?of.?memory\w*|memoryerrors?|allocation failures?|(insufficient|not enough) memory|memory limit)"
    };
}

macro_rules! guesses {
    () => {
        r"\b((potential|possible|probable|likely|common|usual|typical) (root )?(causes|reasons|explanations)|(one|any) of the following( reasons| causes)?|(several|many|a number of) (reasons|causes))\b"
    };
}

/// A line that introduces a list of guesses at a cause.
pub(super) static GUESSES_FOLLOW: Pattern = Pattern::new(concat!(guesses!(), r".{0,60}:$"));

/// A bullet or a number that starts an item, after any prefix.
pub(super) static LIST_ITEM: Pattern = Pattern::new(r"(^|[\]:)|] |:\d\d )\s*([-*]|(?u:•)|\(?(\d{1,2}|[a-f])[.)]) ");

/// Stretches of a line in which a failure is only mentioned.
#[rustfmt::skip]
static MENTIONS: [Pattern; 7] = [
    // Advice and conditions, to the end of their clause.
    Pattern::new(concat!(r"\b", any_of!(
        r"if|unless|whether|in case|in the event|should you|when(ever)? (you|running into|facing|encountering)",
        r"avoid\w*|prevent\w*|mitigat\w+|risks?|chances?|(guard|protect)\w* against|to (fix|solve|reduce|handle|catch|detect|debug)",
        r"(may|might|can|could|will|would) (\w+ly |also |still )?(cause|lead|result|run|hit|trigger|be|get|see|encounter|experience|face|go|raise|throw|help|fix|indicate|mean)",
        r"will catch|(check|watch|monitor|test|look)(ing|s)? for|will (retry|skip|halve|reduce)\b.{0,40}\b(on|after|upon)",
    ), r"\b(?:[^.;:!?|]|[.:]\S)*")),
    // Guesses at a cause, and a kill that the writer is only about to send.
    Pattern::new(any_of!(
        concat!(guesses!(), r".*"),
        r"\b(perhaps|maybe|either)\b(?:[^.;:!?|]|[.:]\S)*",
        r"\b(often|usually|sometimes|typically|possibly|probably|likely) (caused by|due to|because|means|indicates|happens)\b[^.;:!?|]* or [^.;:!?|]*",
        r"\bsending\b.{0,40}\b(signal|sigkill).*",
    )),
    // Complaints about a name, which may be that of an out-of-memory class, function or flag.
    Pattern::new(any_of!(
        r"\b(attribute|name|unboundlocal|syntax|indentation|modulenotfound|noclassdeffound|nosuchmethod)error: .*",
        r"\b(filenotfound|fileexists|permission|isadirectory|notadirectory|classnotfound)(error|exception): .*",
        r#"\b(has no (attribute|member)|no member named|cannot import name|no module named|did you mean|can't pickle|keyerror:)\W+[\w.:-]+"#,
        r"\b(undefined (symbol|reference to)|cannot find (symbol|type|value)|undeclared identifier|no variant.{0,30}named)\W+\S+",
        r"\b(unexpected|unknown|unrecogni[sz]ed|unsupported|invalid|missing|no such)( \d+)?( required| keyword| positional| vm| config\w*)* (argument|option|flag|key|field|setting|parameter)s?:? +[\x22'`]\S+",
        r"\bunrecogni[sz]ed (arguments|(cachingallocator |vm )?option).*",
        r#"["'`][\w.:]+["'`] (object|is not (defined|a member|a valid|callable)|was not declared|undeclared)"#,
        r"\b[\w.]+(\(\))? (takes (no|\d+) |got an unexpected .*|missing \d+ required|is not (defined|json serializable))",
        r"\bunknown (exception|error) (class|type|name)\W+[\w.]+|\bexpected [\w.]+(error|exception)\b",
        r"\b[\w.]+ (was )?not raised|\bdid not raise .*",
    )),
    // Advice with the failure named first, and the names of features.
    Pattern::new(concat!(memory_failure!(), r"\)?( errors?| issues?)? ", any_of!(
        r"(may|might|can|could)\b|are\b|is (possible|likely|unlikely)|(was |did |has )?not\b",
        r"is (common|expected|normal)|situations|scenarios|conditions|handl|protect|recovery|guard|detection|prevention|fallback|monitor|observer|polic|snapshot",
    ))),
    // Negations, counters and settings.
    Pattern::new(any_of!(
        concat!(r"(\b(no|not|never|without|zero)|n't)( (an?|any|more|further|cuda|gpu|r[au]n|running|go|going|hit|hitting|get|into))* ", memory_failure!()),
        concat!(r"\b0 (cuda |gpu )?", memory_failure!(), r" (errors|events|retries)"),
        concat!(memory_failure!(), r#"( \w+){0,2}["']? ?(= ?(0|false|none|null)\b|: +(0|false|none|null|no|off|skip|retry|disabled|enabled)( *($|[,;|})\]])| +\w+[:=]))"#),
        concat!(r"\b(retry|skip|restart|stop|abort|exit)( batch(es)?)? (on|upon) (cuda )?", memory_failure!()),
        concat!(r"\b(cuda|gpu) ooms?: +0\b|", memory_failure!(), r"\?"),
        r"<class '[\w.]+'>",
    )),
    // Paths, file names, flags and variables.
    Pattern::new(any_of!(
        r#"["'](~|\.{0,2}|[a-z]:|[\w-]+)[/\\][^"':]*["']"#,
        r#"\B["'][^"':]*\.[a-z]{2,7}["']"#,
        r"(~|\B|[\w.-]+)/[\w./-]+|\b[a-z]:\\[\w.\\-]+",
        r"[\w-]+\.(py|rs|sh|txt|log|md|jsonl?|ya?ml|toml|[ct]sv|pth?|ckpt|html?|pkl|pickle|np[yz]|bin|onnx|safetensors|parquet|h5|hprof|png|jpe?g)\b",
        r"(^|\s)--?[a-z][\w:+-]*(=\S*)?|\b\w+=(0|1|true|false)\b",
    )),
    // Text that a model read or wrote.
    Pattern::new(r#"\b(prompt|sample|example|generated( text)?|completion|prediction|reference|question|answer|caption)["']?: [^\d].*"#),
];

/// Source code, as tracebacks and warnings quote it.
#[rustfmt::skip]
static SOURCE: Pattern = Pattern::new(concat!(r"(?-i)(^|[\]:] |  )\s*", any_of!(
    r"(-*> *)?(\d+ +)?(except[ (].*:|raise [\w.]+(\(|$)|(el)?if .*:$|(class|def) \w+[(:]|from [\w.]+ import |assert .*, f?[\x22']|(print|warnings\.warn|log\w*\.\w+)\()",
    r"(?u:│ +(❱ +)?\d+ )",
)));

/// A log record or Python warning that is not fatal. NCCL calls its errors warnings.
#[rustfmt::skip]
static WARNING: Pattern = Pattern::new(any_of!(
    r"(?-i:\bWARNING\b|Warning\b|\bwarning:|(^|[^L] |\[)WARN\b)",
    r"(?-i:(^|[\[ :])W(\d{3,4} |\]|:| \S+:\d+\]))",
));

/// The program says that it deals with an exception.
#[rustfmt::skip]
pub(super) static RECOVERY: Pattern = Pattern::new(any_of!(
    r"\b(continuing|carrying on|falling back|fall ?back to|retrying|will retry|skipping|ignoring|ignored|non-?fatal|optional)\b",
    r"exception in thread \w|--- logging error ---|error in atexit",
));

/// The program is still at work.
#[rustfmt::skip]
pub(super) static PROGRESS: Pattern = Pattern::new(any_of!(
    r"(\b|_)(step|epoch|iter|iteration|batch|loss)\b\W{1,4}\d|\d ?(it/s|s/it)",
    r"(?-i:\bINFO\b)|\b(starting|loading|loaded|resuming)\b|^(training|using|running)\b",
));

/// A complaint in words that no rule knows.
pub(super) static COMPLAINT: Pattern = Pattern::new(r"\b(error|fatal|usage):");

/// Slurm calls everything that it says about a step's end an error.
pub(super) static SLURM: Pattern = Pattern::new(r"\b(srun|slurmstepd)\b");

/// The program is on its way out.
pub(super) static CLEAN_UP: Pattern = Pattern::new(
    r"clean(ing)?[ -]?up|shut(ting)? ?down|tear(ing)? ?down|atexit|exception ignored|emergency|closing signal|killing|exiting",
);

/// A logger's announcement of an exception that was caught.
pub(super) static ERROR_RECORD: Pattern = Pattern::new(r"(?-i:\bERROR\b)|\b(failed to|could not|unable to|caught)\b");

/// Exceptions that Python programs catch to choose their path.
pub(super) static CONTROL_FLOW: Pattern =
    Pattern::new(r"\b(stopiteration|importerror|modulenotfounderror|queue\.empty)\b");

/// The first of `positions` in `line` at which a failure is reported rather than mentioned.
pub(super) fn first_report(line: &str, positions: impl Iterator<Item = usize>) -> Option<usize> {
    let mut positions = positions.peekable();
    if positions.peek().is_none() || SOURCE.is_in(line) {
        return None;
    }
    let mut mentions = MENTIONS.each_ref().map(|pattern| pattern.regex().find_iter(line.as_bytes()).peekable());
    positions.find(|&at| {
        !mentions.iter_mut().any(|spans| {
            while spans.next_if(|span| span.end() <= at).is_some() {}
            spans.peek().is_some_and(|span| span.start() <= at)
        })
    })
}

/// Whether what starts at `at` is logged as a warning.
pub(super) fn is_warning(line: &str, at: usize) -> bool {
    WARNING.regex().find(line.as_bytes()).is_some_and(|level| level.start() <= at)
}
