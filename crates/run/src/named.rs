//! Settings that are chosen by a word.

/// A word that names no value of a setting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{word}` is not a known {setting}; use one of {choices}")]
pub struct ParseSettingError {
    setting: &'static str,
    word: String,
    choices: String,
}

impl ParseSettingError {
    #[doc(hidden)]
    pub fn new(setting: &'static str, word: &str, choices: &[&str]) -> Self {
        Self { setting, word: word.to_owned(), choices: choices.join(", ") }
    }
}

/// Declares an enum whose variants have one name in text and JSON, and any number of other spellings in text.
#[macro_export]
macro_rules! named {
    ($(#[$doc:meta])* $name:ident, $setting:literal { $($(#[$meta:meta])* $variant:ident = $word:literal $(| $alias:literal)*,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$meta])* #[serde(rename = $word)] $variant,)+
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(match self { $(Self::$variant => $word,)+ })
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::ParseSettingError;

            fn from_str(word: &str) -> Result<Self, Self::Err> {
                match word.trim().to_ascii_lowercase().replace('_', "-").as_str() {
                    $($word $(| $alias)* => Ok(Self::$variant),)+
                    _ => Err($crate::ParseSettingError::new($setting, word, &[$($word),+])),
                }
            }
        }
    };
}
