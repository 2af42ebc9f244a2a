//! Writes text back in the encoding that it was read from.

const MARK: &str = "\u{feff}";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Encoding {
    Utf8,
    Utf8WithMark,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// What the byte-order mark at the start of `bytes` stands for.
    pub(crate) fn of(bytes: &[u8]) -> Self {
        match bytes {
            [0xef, 0xbb, 0xbf, ..] => Self::Utf8WithMark,
            [0xff, 0xfe, ..] => Self::Utf16Le,
            [0xfe, 0xff, ..] => Self::Utf16Be,
            _ => Self::Utf8,
        }
    }

    /// Written out here because encoding_rs reads UTF-16, but does not write it.
    pub(crate) fn encode(self, text: &str) -> Vec<u8> {
        let marked = [MARK, text].concat();
        match self {
            Self::Utf8 => text.into(),
            Self::Utf8WithMark => marked.into_bytes(),
            Self::Utf16Le => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16Be => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }
}
