//! Stands in for `burn-tch`, which is never built here, so that the lockfile can hold the newest tch.
