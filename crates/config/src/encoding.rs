//! Text from a file's bytes, and the same bytes back.

const MARK: char = '\u{feff}';

#[derive(Clone, Copy, Debug)]
pub(crate) struct Encoding {
    units: Units,
    has_mark: bool,
}

#[derive(Clone, Copy, Debug)]
enum Units {
    Utf8,
    Utf16Le,
    Utf16Be,
    /// Some code page. Each byte is kept as one character, so it need not be known which.
    Bytes,
}

impl Encoding {
    /// The text without its byte-order mark, unless the bytes are not text.
    pub(crate) fn decode(bytes: &[u8]) -> Option<(Self, String)> {
        let utf16 = |unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
            (pairs, []) => char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok(),
            _ => None,
        };
        // Without a mark, UTF-16 shows as a zero beside the first, ASCII, character.
        let (units, text) = match (bytes, str::from_utf8(bytes)) {
            ([0xff, 0xfe, ..] | [1..=0x7f, 0, ..], _) => (Units::Utf16Le, utf16(u16::from_le_bytes)?),
            ([0xfe, 0xff, ..] | [0, 1..=0x7f, ..], _) => (Units::Utf16Be, utf16(u16::from_be_bytes)?),
            (_, Ok(text)) => (Units::Utf8, text.to_owned()),
            ([0xef, 0xbb, 0xbf, ..], Err(_)) => return None,
            (_, Err(_)) => (Units::Bytes, bytes.iter().copied().map(char::from).collect()),
        };
        let encoding = Self { units, has_mark: text.starts_with(MARK) };
        (!text.contains('\0')).then(|| (encoding, text.strip_prefix(MARK).unwrap_or(&text).to_owned()))
    }

    /// Whether any character can be written. In an unknown code page, only ASCII can.
    pub(crate) fn is_unicode(self) -> bool {
        !matches!(self.units, Units::Bytes)
    }

    pub(crate) fn encode(self, text: &str) -> Vec<u8> {
        let text: String = self.has_mark.then_some(MARK).into_iter().chain(text.chars()).collect();
        match self.units {
            Units::Utf8 => text.into_bytes(),
            Units::Utf16Le => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Units::Utf16Be => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Units::Bytes => text.chars().map(|character| character as u8).collect(),
        }
    }
}
