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

    /// Reads `owner/name/path/to/file`, with an optional `@revision` at the end.
    pub(crate) fn parse_with_file(text: &str) -> Option<(Self, String)> {
        let (path, revision) = text.split_once('@').unwrap_or((text, DEFAULT_REVISION));
        let (slash, _) = path.match_indices('/').nth(1)?;
        let (id, file) = (Self::parse(&format!("{}@{revision}", &path[..slash]))?, &path[slash + 1..]);
        is_file_name(file).then(|| (id, file.to_owned()))
    }

    pub(crate) fn show_file(&self, file: &str) -> String {
        Self { repo: format!("{}/{file}", self.repo), revision: self.revision.clone() }.to_string()
    }

    /// Where the file is, after the endpoint. Its name may come from a server, and so is escaped.
    pub(super) fn file_path(&self, file: &str) -> String {
        let steps: Vec<_> = file.split('/').map(escape).collect();
        format!("{}/resolve/{}/{}", self.repo, self.escaped_revision(), steps.join("/"))
    }

    pub(super) fn listing_path(&self) -> String {
        format!("api/models/{}/revision/{}", self.repo, self.escaped_revision())
    }

    pub(super) fn is_pinned(&self) -> bool {
        is_commit(&self.revision)
    }

    /// The revision as one segment of a URL or a path.
    pub(super) fn escaped_revision(&self) -> String {
        escape(&self.revision)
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

/// Whether it stays inside the model's folder, in a URL and in a cache.
pub(super) fn is_file_name(file: &str) -> bool {
    !file.contains(['\\', ':']) && file.split('/').all(|step| !["", ".", ".."].contains(&step))
}

/// The text as one segment of a URL or a path.
pub(super) fn escape(text: &str) -> String {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    text.bytes().map(|byte| if is_safe(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}

fn is_plain(part: &str) -> bool {
    (1..=MAX_PART_LENGTH).contains(&part.len())
        && !part.starts_with(['.', '-'])
        && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
