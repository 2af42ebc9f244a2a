//! How much memory trials may use.

use batchfit_backend::{BackendError, Description, Device, Pool};
use batchfit_memory::HostMemory;
use bytesize::ByteSize;

/// Leaves the rest of the machine room to breathe.
const DEFAULT_HOST_SHARE: f64 = 0.8;

/// A memory budget. The default is all that a GPU has free, and 80% of the host's memory that is available to this
/// process, within its cgroup and rlimits.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Budget {
    memory: Option<u64>,
    reserve: u64,
    host_memory: Option<u64>,
    device: Device,
}

impl Budget {
    /// The default budget.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most that trials may use of each device they run on: the GPUs if there are any, or else the host.
    pub fn with_memory(self, bytes: u64) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Keeps this much of each such device's budget free.
    pub fn with_reserve(self, bytes: u64) -> Self {
        Self { reserve: bytes, ..self }
    }

    /// The most that trials may use of the host, wherever they run.
    pub fn with_host_memory(self, bytes: u64) -> Self {
        Self { host_memory: Some(bytes), ..self }
    }

    /// Says which device the budget is for, where the workload does not.
    pub fn with_device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Reads what is available. Done once, so that every trial of a search meets the same limit.
    pub(crate) fn fix(&self) -> Allowance {
        Allowance { budget: self.clone(), host: HostMemory::read() }
    }
}

/// A budget, and the memory that was available when the search began.
#[derive(Clone, Debug)]
pub(crate) struct Allowance {
    budget: Budget,
    host: HostMemory,
}

impl Allowance {
    /// The host's limit while it is not yet known where the workload runs.
    pub(crate) fn host_while_loading(&self) -> Result<u64, BackendError> {
        match self.budget.device {
            Device::Cpu => self.host_capacity(true),
            // The reserve may be meant for a device with more memory than the host.
            Device::Auto => self.host_capacity(true).or_else(|_| self.host_capacity(false)),
            _ => self.host_capacity(false),
        }
    }

    /// Lowers the described pools to the budget, adds the host's, and returns its capacity.
    pub(crate) fn apply(&self, description: &mut Description) -> Result<u64, BackendError> {
        let on_host = self.budget.device == Device::Cpu
            || description.device.as_deref() == Some("cpu")
            || description.memory.iter().all(|pool| [Pool::HOST, "cpu"].contains(&pool.name.as_str()));
        for pool in description.memory.iter_mut().filter(|pool| pool.name != Pool::HOST) {
            if let Some(memory) = self.budget.memory.filter(|&memory| memory > pool.capacity_bytes) {
                let (memory, capacity) = (ByteSize(memory), ByteSize(pool.capacity_bytes));
                description.warnings.push(format!("{} has only {capacity} to give, not {memory}", pool.name));
            }
            pool.capacity_bytes = self.less_reserve(pool.capacity_bytes.min(self.budget.memory.unwrap_or(u64::MAX)))?;
        }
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
        let capacity = asked.unwrap_or((available as f64 * DEFAULT_HOST_SHARE) as u64);
        if on_host { self.less_reserve(capacity) } else { Ok(capacity) }
    }

    fn less_reserve(&self, capacity: u64) -> Result<u64, BackendError> {
        match self.budget.reserve {
            reserve if reserve > 0 && reserve >= capacity => Err(BackendError::usage(format!(
                "a reserve of {} leaves nothing of {}; lower the reserve",
                ByteSize(reserve),
                ByteSize(capacity)
            ))),
            reserve => Ok(capacity - reserve),
        }
    }
}
