//! A model's name on the hub.

use std::fmt;

const DEFAULT_REVISION: &str = "main";
const MAX_PART_LENGTH: usize = 96;

/// `owner/name` or a legacy bare name, at a revision. Safe to put in a URL and in a path.
pub(crate) struct HubId {
    pub(super) repo: String,
    pub(super) revision: String,
}

impl HubId {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (repo, revision) = text.split_once('@').unwrap_or((text, DEFAULT_REVISION));
        let valid = repo.split('/').count() <= 2
            // The cache joins the owner and the name with two dashes.
            && !repo.contains("--")
            && repo.split('/').chain(revision.split('/')).all(is_plain);
        valid.then(|| Self { repo: repo.to_owned(), revision: revision.to_owned() })
    }

    pub(super) fn is_pinned(&self) -> bool {
        is_commit(&self.revision)
    }

    /// The revision as one segment of a URL or a path.
    pub(super) fn escaped_revision(&self) -> String {
        self.revision.replace('/', "%2F")
    }

    pub(super) fn cache_folder(&self) -> String {
        format!("models--{}", self.repo.replace('/', "--"))
    }
}

impl fmt::Display for HubId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.revision.as_str() {
            DEFAULT_REVISION => f.write_str(&self.repo),
            revision => write!(f, "{}@{revision}", self.repo),
        }
    }
}

pub(super) fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_plain(part: &str) -> bool {
    (1..=MAX_PART_LENGTH).contains(&part.len())
        && !part.starts_with(['.', '-'])
        && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
