//! The device that the answer is for, and the strategy that suits it.

use batchfit_backend::Device;
use batchfit_config::Strategy;
use batchfit_memory::{HostMemory, gpus};
use bytesize::ByteSize;

use super::{ResolveError, Resolver};
use crate::Backend;
use crate::devices::free_memory;

pub(super) struct Target {
    /// The device of this machine that a probe would run on.
    pub device: Device,
    /// All of its memory.
    total_bytes: Option<u64>,
    /// What an estimate is for, and its size less the reserve.
    room: Option<(String, u64)>,
}

impl Target {
    pub(super) fn of(resolver: &Resolver) -> Self {
        let gpu = match resolver.device {
            Device::Auto => gpus().into_iter().next(),
            Device::Cuda(index) => gpus().into_iter().find(|gpu| gpu.index == index),
            _ => None,
        };
        let device = match (resolver.device, &gpu) {
            (_, Some(gpu)) => Device::Cuda(gpu.index),
            (Device::Auto, _) if cfg!(all(target_os = "macos", target_arch = "aarch64")) => Device::Metal,
            (Device::Auto, _) => Device::Cpu,
            (device, _) => device,
        };
        let host = matches!(device, Device::Cpu | Device::Metal).then(HostMemory::read);
        let of_host = host.as_ref().and(resolver.host_memory).map(|bytes| ("this machine's host memory".into(), bytes));
        let room = (resolver.memory.map(|bytes| ("the memory given".to_owned(), bytes)))
            .or(resolver.card.map(|card| (card.name.to_owned(), card.usable_bytes)))
            .or(of_host)
            .or_else(|| free_memory(device))
            .map(|(name, bytes)| (name, bytes.saturating_sub(resolver.reserve.unwrap_or(0))));
        Self { device, total_bytes: gpu.map(|gpu| gpu.total_bytes).or(host.map(|host| host.total_bytes)), room }
    }

    pub(super) fn room(&self) -> Result<(&str, u64), ResolveError> {
        let unknown = || format!("the size of {} is not known; give a card or a memory size", self.device);
        self.room.as_ref().map(|(name, bytes)| (name.as_str(), *bytes)).ok_or_else(|| ResolveError::Settings(unknown()))
    }

    /// The whole card, of which vLLM takes its share whatever else is on it.
    pub(super) fn whole_bytes(&self, resolver: &Resolver) -> Result<u64, ResolveError> {
        let named = resolver.memory.or(resolver.card.map(|card| card.usable_bytes));
        named.or(self.total_bytes).map_or_else(|| Ok(self.room()?.1), Ok)
    }

    /// Whether an estimate is for this machine's CPU. A card or a size alone stands for a GPU elsewhere.
    pub(super) fn is_cpu(&self, resolver: &Resolver) -> bool {
        let is_elsewhere = resolver.card.is_some() || (resolver.memory.is_some() && resolver.device == Device::Auto);
        self.device == Device::Cpu && !is_elsewhere
    }

    /// Refuses to take a machine without an accelerator for the one that a file is meant for: it may be a login node.
    pub(super) fn require_meant(&self, resolver: &Resolver) -> Result<(), ResolveError> {
        let runs_here = resolver.strategy == Some(Strategy::Probe) || resolver.probe.program.is_some();
        if self.is_cpu(resolver) && resolver.device == Device::Auto && resolver.host_memory.is_none() && !runs_here {
            return Err(ResolveError::Settings(
                "this machine has no accelerator, so the device to size for is not known; name the card with --gpu, such \
                 as --gpu a100-80gb, or give --device cpu to train here"
                    .into(),
            ));
        }
        Ok(())
    }

    /// The strategy to run, and why. `asked` is the caller's, or else the file's.
    pub(super) fn choose(&self, resolver: &Resolver, asked: Strategy) -> Result<(Strategy, String), ResolveError> {
        let is_callers = resolver.strategy.is_some_and(|strategy| strategy != Strategy::Auto);
        let only_estimated = match resolver.card {
            Some(card) => Some(format!("the card {} is named, not present", card.name)),
            None => resolver.rough.as_ref().map(|_| "only the model's size is known".to_owned()),
        };
        // An estimate is PyTorch's, and the same model can take several times as much in another framework.
        let other_framework =
            resolver.probe.backend.filter(|backend| matches!(backend, Backend::Candle | Backend::Burn));
        if let Some(backend) = other_framework {
            return match only_estimated.is_some() || (is_callers && asked == Strategy::Static) {
                true => Err(ResolveError::Settings(format!(
                    "an estimate holds for PyTorch, and {backend} may take several times as much; use the strategy probe, \
                     on the machine that trains"
                ))),
                false => Ok((Strategy::Probe, format!("{backend} cannot be estimated"))),
            };
        }
        let is_larger = |bytes: &u64| self.total_bytes.is_some_and(|total| *bytes > total);
        Ok(match (asked, only_estimated) {
            (Strategy::Probe, Some(why)) if is_callers => {
                return Err(ResolveError::Settings(format!("nothing can be probed: {why}; use the strategy static")));
            }
            (Strategy::Auto | Strategy::Probe, Some(why)) => {
                (Strategy::Static, format!("nothing can be probed: {why}"))
            }
            _ if is_callers => (asked, "it was asked for".into()),
            _ if resolver.probe.program.is_some() => {
                (Strategy::Probe, "a program was given, which can only be run".into())
            }
            (Strategy::Static | Strategy::Probe, _) => (asked, "the config asks for it".into()),
            _ if self.device == Device::Cpu => (Strategy::Static, "auto estimates where the device is a CPU".into()),
            _ => match resolver.memory.filter(is_larger) {
                Some(bytes) => (Strategy::Static, format!("{} is more than {} has", ByteSize(bytes), self.device)),
                None => {
                    (Strategy::Probe, format!("auto probes where the device is an accelerator, as {} is", self.device))
                }
            },
        })
    }
}
