//! What a self-test found.

use serde::Serialize;

/// The checks of a self-test, and the machine that they ran on.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SelfTestReport {
    pub(super) schema: u32,
    /// batchfit's version.
    pub version: String,
    /// The operating system, the processor's architecture, and the NVIDIA GPUs.
    pub machine: String,
    /// Whether a check passed, and none failed.
    pub passed: bool,
    /// In the order in which they ran.
    pub checks: Vec<Check>,
}

/// One comparison with a known answer.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Check {
    /// What ran the trials, and what was checked, as in `pytorch: allocation`.
    pub name: String,
    /// How it went.
    pub outcome: CheckOutcome,
    /// The known answer.
    pub expected: String,
    /// What was found, or why the check could not be made.
    pub measured: String,
}

/// How a check went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "unstable-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum CheckOutcome {
    /// What was measured is what was expected.
    Passed,
    /// It is not, or the trials failed.
    Failed,
    /// Something that it needs is not on this machine.
    Skipped,
}

/// How a check went, and what it measured.
pub(super) struct Finding(CheckOutcome, String);

impl Finding {
    pub(super) fn judged(is_right: bool, measured: impl Into<String>) -> Self {
        Self(if is_right { CheckOutcome::Passed } else { CheckOutcome::Failed }, measured.into())
    }

    pub(super) fn skipped(why: impl Into<String>) -> Self {
        Self(CheckOutcome::Skipped, why.into())
    }
}

/// Collects the checks as they end.
pub(super) struct Sheet<'a> {
    pub checks: Vec<Check>,
    /// What the next checks are about.
    pub subject: String,
    pub observe: &'a mut dyn FnMut(&Check),
}

impl Sheet<'_> {
    /// An error in a check's trials fails it.
    pub(super) fn check(
        &mut self,
        name: &str,
        expected: impl Into<String>,
        check: impl FnOnce() -> Result<Finding, String>,
    ) {
        let Finding(outcome, measured) = check().unwrap_or_else(|error| Finding::judged(false, error));
        let check = Check { name: format!("{}: {name}", self.subject), outcome, expected: expected.into(), measured };
        (self.observe)(&check);
        self.checks.push(check);
    }
}
