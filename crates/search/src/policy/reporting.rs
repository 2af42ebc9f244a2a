//! What the trials so far amount to.

use batchfit_backend::{Accumulation, Description, Outcome};
use batchfit_spec::ShapeSpec;

use super::Policy;
use crate::bounds::Bounds;
use crate::{Hint, LimitedBy, Report, Stopped, TooMuch, TrialRecord, recommend, throughput, warnings};

impl Policy {
    /// The result so far. Before the search is over, it reads as interrupted.
    pub fn report(&self) -> Report {
        let (bounds, confirmations, evidence) = (self.bounds(), self.confirmations(), self.evidence());
        let (leak, lacks_sign) = (confirmations.leak(), evidence.lacks_sign());
        let error = (lacks_sign && self.cut_short.is_none() && self.next().is_none()).then(|| evidence.explain());
        let stopped = match self.cut_short.or(self.search_end()).unwrap_or(Stopped::Interrupted) {
            _ if error.is_some() => Stopped::Failed,
            _ if leak.is_some() => Stopped::NothingFits,
            Stopped::Converged | Stopped::MaxSize if bounds.passed.is_none() => Stopped::NothingFits,
            // A confirmation has found a limit below the largest size allowed.
            Stopped::MaxSize if bounds.failed.is_some() => Stopped::Converged,
            stopped => stopped,
        };
        let has_answer = leak.is_none() && !lacks_sign;
        let limited_by = if leak.is_some() { Some(LimitedBy::Memory) } else { self.limited_by(bounds) };
        let confirmed = confirmations.confirmed().filter(|_| has_answer);
        let unconfirmed =
            || recommend::best_passed(&self.search, &self.trials, self.candidate().filter(|_| has_answer)?);
        let recommended = confirmed.or_else(unconfirmed);
        let inputs = recommended.zip(self.shapes()).and_then(|(size, shapes)| shapes.resolve(size).ok());
        // Two trials at a remembered limit would not show that runs disagree, nor that the size does nothing.
        let is_worth_keeping = has_answer && error.is_none() && !confirmations.runs_disagree();
        let Description { framework, device, model, parameters, memory, warnings, .. } = self.description.clone();
        let mut report = Report {
            schema: 1,
            largest: bounds.passed.filter(|_| leak.is_none() && error.is_none()),
            smallest_failed: bounds.failed,
            recommended,
            confirmed: confirmed.is_some(),
            stopped,
            error,
            limited_by,
            too_much: (stopped == Stopped::NothingFits && limited_by == Some(LimitedBy::Memory))
                .then(|| if self.trials.iter().any(TrialRecord::fits) { TooMuch::Leak } else { TooMuch::FirstSample })
                .filter(|_| self.search.required.is_none()),
            cached: self.search.hint.is_some(),
            hint: (self.search_end().filter(|&end| end != Stopped::MaxTrials && is_worth_keeping)).map(|_| Hint {
                confirmed: confirmed.map(|size| (size, self.search.headroom)),
                is_regular: self.has_regular_steps(),
                ..Hint::of(&self.search, self.search_trials(), &self.guide())
            }),
            accumulation: (recommended.zip(self.search.effective_batch))
                .and_then(|(size, batch)| Accumulation::reaching(batch, size, self.search.gpus())),
            throughput: throughput::curve(self.timed_trials()),
            axis: self.shapes().and_then(ShapeSpec::axis).map(str::to_owned),
            run: self.search.used_run(self.description.signature.as_ref()),
            concurrency: self.search.concurrency,
            mode: self.search.run.mode(),
            framework,
            device,
            model,
            parameters,
            memory,
            inputs: inputs.unwrap_or_default(),
            warnings,
            trials: self.log.clone(),
            controls: self.controls.clone(),
        };
        report.run.accumulation = report.accumulation.map(|way| way.steps).or(report.run.accumulation);
        report.warnings.extend(match leak {
            Some(leak) => vec![warnings::leaking(&leak)],
            None if report.error.is_some() => Vec::new(),
            None if lacks_sign => {
                vec!["nothing shows yet that the size reaches the program, so none is recommended".into()]
            }
            None => warnings::about(&report, &self.search, &self.guide(), self.candidate()),
        });
        report
    }

    fn limited_by(&self, bounds: Bounds) -> Option<LimitedBy> {
        let Some(failed) = bounds.failed else {
            let at_limit = |&limit: &u64| bounds.passed.is_some() && bounds.passed == self.search.allowed_up_to(limit);
            return self
                .model_limit()
                .filter(|&limit| limit <= self.search.max() && self.search.effective_batch.is_none())
                .filter(at_limit)
                .map(|_| LimitedBy::SizeLimit);
        };
        let trial = self.trials.iter().rfind(|trial| trial.size == failed && trial.outcome.failure().is_some())?;
        Some(match trial.outcome {
            Outcome::OutOfMemory(_) => LimitedBy::Memory,
            Outcome::TimedOut(_) => LimitedBy::Timeout,
            _ => LimitedBy::SizeLimit,
        })
    }
}
