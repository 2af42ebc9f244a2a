//! An estimator as the flags of `batchfit estimate`.

use batchfit_run::Run;
use serde_json::Value;

use crate::Estimator;
use crate::cards::Kernels;

impl Estimator {
    /// The run, the batch and the device.
    pub(super) fn flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        let mut add = |name: &str, value: Option<String>| {
            flags.push(format!("--{}", name.replace('_', "-")));
            flags.extend(value);
        };
        add("batch", Some(self.batch.unwrap_or(1).to_string()));
        let defaults = Run::estimate_defaults().given();
        for (name, value) in self.run.clone().as_used().given().into_iter().filter(|it| !defaults.contains(it)) {
            add(name, (value != Value::Bool(true)).then(|| Run::as_flag(&value)));
        }
        match (self.card, self.memory) {
            (Some(card), Some(bytes)) if bytes == card.usable_bytes && !self.on_cpu => add("gpu", Some(card.id())),
            (_, Some(bytes)) => {
                let mebibytes = bytes.is_multiple_of(1 << 20).then(|| format!("{}MiB", bytes >> 20));
                add("memory", Some(mebibytes.unwrap_or(format!("{bytes}B"))));
                match self.device_kernels() {
                    Kernels::Cpu => add("device", Some("cpu".into())),
                    Kernels::Metal => add("device", Some("metal".into())),
                    _ => {}
                }
            }
            _ => {}
        }
        self.headroom.iter().for_each(|share| add("headroom", Some(share.to_string())));
        self.overhead.iter().for_each(|bytes| add("overhead", Some(format!("{bytes}B"))));
        if self.approximate {
            add("approximate", None);
        }
        flags
    }
}
