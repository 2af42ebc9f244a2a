//! How much memory trials may use.

use std::sync::Arc;

use batchfit_backend::{BackendError, Description, Device, Peak, Pool, Run};
use batchfit_memory::{Gpu, HostMemory};
use bytesize::ByteSize;

use crate::gpus::Gpus;
use crate::launch::Launch;
use crate::meter::{CPU_POOL, GpuLimit, History, Limits, WithoutGpu};

/// What NCCL's communicators, buffers and kernels take of each GPU. Reports range from 0.3 to 1 GiB.
const NCCL_BYTES: u64 = 1 << 30;

/// A memory budget. The default is all that a GPU has free, and 80% of the host's memory that is available to this
/// process, within its cgroup and rlimits.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Budget {
    memory: Option<u64>,
    reserve: Option<u64>,
    host_memory: Option<u64>,
    device: Device,
}

impl Budget {
    /// Leaves the rest of the machine room to breathe.
    #[doc(hidden)]
    pub const DEFAULT_HOST_SHARE: f64 = 0.8;

    /// The default budget.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most that trials may use of each device they run on: the GPUs if they use any, or else the host.
    pub fn with_memory(self, bytes: u64) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Keeps this much of each such device's budget free. By default that is nothing, or 1 GiB of a CUDA device for
    /// NCCL where a worker trains as one rank of many.
    pub fn with_reserve(self, bytes: u64) -> Self {
        Self { reserve: Some(bytes), ..self }
    }

    /// The most that trials may use of the host, wherever they run.
    pub fn with_host_memory(self, bytes: u64) -> Self {
        Self { host_memory: Some(bytes), ..self }
    }

    /// Says which device the budget is for. `Launcher::worker` replaces it with its workload's.
    pub fn with_device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Lowers the pools that a trial declares for itself, such as a GPU on another node.
    pub(crate) fn lower_declared(&self, peaks: &mut [Peak]) {
        for own in peaks.iter_mut().filter_map(|peak| peak.capacity_bytes.as_mut()) {
            *own = self.memory.map_or(*own, |memory| memory.min(*own)).saturating_sub(self.reserve());
        }
    }

    /// Refuses a budget for work that `launcher` starts out of sight, unless the trial has told its own `peaks`.
    pub(crate) fn require_declared(&self, peaks: &[Peak], launcher: &str) -> Result<(), BackendError> {
        let is_given = self.host_memory.is_some() || self.limits_devices();
        if !is_given || peaks.iter().any(|peak| peak.capacity_bytes.is_some()) {
            return Ok(());
        }
        Err(BackendError::usage(format!(
            "the budget cannot be kept, because `{launcher}` runs the work where its memory cannot be seen; run batchfit \
             under `{launcher}` instead, call batchfit.trial_step() in the script, or leave the limit to `{launcher}`"
        )))
    }

    /// Refuses a budget for work on a GPU of `maker`, which no driver here can meter, unless the trial has told its own
    /// `peaks` there.
    pub(crate) fn require_metered(&self, peaks: &[Peak], maker: &str) -> Result<(), BackendError> {
        if self.device != Device::Auto
            || !self.limits_devices()
            || peaks.iter().any(|peak| peak.capacity_bytes.is_some())
        {
            return Ok(());
        }
        Err(BackendError::usage(format!(
            "the budget cannot be kept, because the program uses an {maker} GPU, whose memory batchfit cannot read; leave \
             --memory and --reserve out to search the whole card, give --ok-steps if it is PyTorch on ROCm, or give \
             --device cpu if the trials use no GPU"
        )))
    }

    /// The budget of a worker whose `run` may be one rank of many, which holds no buffers of NCCL in a trial.
    pub(crate) fn leaving_room_for_ranks(&self, run: &Run, description: &Description) -> Self {
        let is_on_cuda = description.device.as_deref().is_some_and(|device| device.starts_with("cuda"));
        let for_nccl = (is_on_cuda && run.gpus() > 1).then_some(NCCL_BYTES);
        Self { reserve: self.reserve.or(for_nccl), ..self.clone() }
    }

    fn reserve(&self) -> u64 {
        self.reserve.unwrap_or(0)
    }

    fn limits_devices(&self) -> bool {
        self.memory.is_some() || self.reserve() > 0
    }

    /// Reads what is available to `launch`. Done once, so that every trial of a search meets the same limit.
    pub(crate) fn fix(&self, launch: &Launch) -> Allowance {
        let gpus = Gpus::find(self.device, launch);
        Allowance { budget: self.clone(), host: HostMemory::read(), gpus, history: Arc::default() }
    }
}

/// A budget, and the memory that was available when the search began.
#[derive(Clone, Debug)]
pub(crate) struct Allowance {
    budget: Budget,
    host: HostMemory,
    pub gpus: Gpus,
    history: Arc<History>,
}

impl Allowance {
    /// The same memory under another budget.
    pub(crate) fn under(&self, budget: Budget) -> Self {
        Self { budget, ..self.clone() }
    }

    /// The host's limit while it is not yet known where the workload runs.
    pub(crate) fn host_while_loading(&self) -> Result<u64, BackendError> {
        if self.gpus.has_discrete() { self.host_capacity(false) } else { self.host_without_gpu() }
    }

    /// The host's limit for a workload that turns out to use no NVIDIA GPU.
    pub(crate) fn host_without_gpu(&self) -> Result<u64, BackendError> {
        match self.budget.device {
            Device::Cpu | Device::Metal => self.host_capacity(true),
            // The reserve may be meant for a device with more memory than the host.
            Device::Auto => self.host_capacity(true).or_else(|_| self.host_capacity(false)),
            _ => self.host_capacity(self.gpus.is_unified()),
        }
    }

    /// Adds the GPUs' pools and the host's, and lowers all to the budget. `held` is what is loaded on each GPU.
    pub(crate) fn apply(&self, description: &mut Description, held: &[(usize, u64)]) -> Result<Limits, BackendError> {
        let metered = self.gpus.add_pools(description, held);
        let unified_pools: Vec<_> =
            description.memory.extract_if(.., |pool| pool.unified && pool.name != Pool::HOST).collect();
        // Beyond the size that Metal recommends it swaps, however much of the host is free.
        let metal = unified_pools.iter().find(|pool| pool.name == Device::Metal.to_string());
        description.memory.extend(metal.map(|metal| Pool::new(Pool::HOST, metal.capacity_bytes)));
        if let Some(failure) = &metered.unwatched {
            if metered.may_be_exceeded && self.budget.limits_devices() {
                return Err(BackendError::usage(format!(
                    "the budget cannot be kept on a GPU, because {failure}; mend that, or give --device cpu if the \
                     trials use no GPU"
                )));
            }
            description.warnings.push(format!("no GPU is watched, because {failure}"));
        }
        let on_host = matches!(self.budget.device, Device::Cpu | Device::Metal)
            || matches!(description.device.as_deref(), Some("cpu" | "metal"))
            || description.memory.iter().all(|pool| [Pool::HOST, CPU_POOL].contains(&pool.name.as_str()));
        for pool in description.memory.iter_mut().filter(|pool| pool.name != Pool::HOST) {
            description.warnings.extend(self.lower(pool, metered.is_guess)?);
        }
        let host_bytes = self.add_host(description, on_host)?;
        let limit = |(pool, gpu): (String, &Gpu)| {
            Some(GpuLimit { index: gpu.index, capacity_bytes: description.pool(&pool)?.capacity_bytes, pool })
        };
        let gpus = metered.pools.into_iter().filter_map(limit).collect();
        let without_gpu = (metered.is_guess && held.is_empty())
            .then(|| self.host_capacity(true).unwrap_or(0))
            .filter(|&capacity| capacity < host_bytes)
            .map(|capacity_bytes| WithoutGpu { capacity_bytes, history: Arc::clone(&self.history) });
        description.memory.extend(without_gpu.iter().map(|limit| Pool::new(CPU_POOL, limit.capacity_bytes)));
        let counts_strangers = self.budget.limits_devices() && held.is_empty();
        Ok(Limits { host_bytes, gpus, without_gpu, unified_pools, counts_strangers })
    }

    /// Lowers a device's pool to the budget, and returns a warning if it cannot do as asked.
    fn lower(&self, pool: &mut Pool, may_be_unused: bool) -> Result<Option<String>, BackendError> {
        let (memory, reserve) = (self.budget.memory, self.budget.reserve());
        let (name, own) = (&pool.name, pool.capacity_bytes);
        let capacity = own.min(memory.unwrap_or(Pool::UNKNOWN_CAPACITY));
        if capacity == Pool::UNKNOWN_CAPACITY {
            let unknown = format!("{name} does not tell its size, so nothing can be reserved; give --memory too");
            return if reserve > 0 { Err(BackendError::usage(unknown)) } else { Ok(None) };
        }
        pool.capacity_bytes =
            if may_be_unused { capacity.saturating_sub(reserve) } else { self.less_reserve(capacity)? };
        let too_much = memory.filter(|&memory| memory > own);
        Ok(too_much.map(|memory| format!("{name} has only {} to give, not {}", ByteSize(own), ByteSize(memory))))
    }

    /// Adds the host's pool, and returns its capacity.
    fn add_host(&self, description: &mut Description, on_host: bool) -> Result<u64, BackendError> {
        let capacity = self.host_capacity(on_host)?;
        if let Some(asked) = self.asked_of_host(on_host).filter(|&asked| asked > self.host.available_bytes) {
            description.warnings.push(format!(
                "the budget of {} is more than the {} available ({}), so trials get {}",
                ByteSize(asked),
                ByteSize(self.host.available_bytes),
                self.host.bound_by,
                ByteSize(capacity)
            ));
        }
        match description.memory.iter_mut().find(|pool| pool.name == Pool::HOST) {
            Some(pool) if on_host => pool.capacity_bytes = self.less_reserve(pool.capacity_bytes)?.min(capacity),
            Some(pool) => pool.capacity_bytes = pool.capacity_bytes.min(capacity),
            None => description.memory.push(Pool::new(Pool::HOST, capacity)),
        }
        Ok(capacity)
    }

    fn asked_of_host(&self, on_host: bool) -> Option<u64> {
        self.budget.memory.filter(|_| on_host).into_iter().chain(self.budget.host_memory).min()
    }

    fn host_capacity(&self, on_host: bool) -> Result<u64, BackendError> {
        let available = self.host.available_bytes;
        if self.host.total_bytes == 0 {
            return Err(BackendError::usage("this system does not report its memory; check that /proc is mounted"));
        }
        let asked = self.asked_of_host(on_host).filter(|&asked| asked <= available);
        let capacity = asked.unwrap_or((available as f64 * Budget::DEFAULT_HOST_SHARE) as u64);
        if on_host { self.less_reserve(capacity) } else { Ok(capacity) }
    }

    fn less_reserve(&self, capacity: u64) -> Result<u64, BackendError> {
        match self.budget.reserve() {
            reserve if reserve > 0 && reserve >= capacity => Err(BackendError::usage(format!(
                "a reserve of {} leaves nothing of {}; give a lower --reserve",
                ByteSize(reserve),
                ByteSize(capacity)
            ))),
            reserve => Ok(capacity - reserve),
        }
    }
}
