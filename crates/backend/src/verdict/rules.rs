//! The table of failure messages: one row for each kind, and the first row that matches a line decides.

use super::Cause::{self, OutOfMemory, SizeLimit, TooSmall};
use super::text::{Pattern, any_of};
use Meaning::{Definite, Ended, Error, Fallout, Harmless, Killed, Survivable, Suspected};

/// What a matching line says about the run.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Meaning {
    /// Sounds like a failure, but the library recovers at no cost to the step.
    Harmless,
    /// Memory ran short, but programs often go on from there. It explains only a death that nothing else does.
    Survivable,
    Definite(Cause),
    Suspected(Cause),
    /// A SIGKILL: suspected out-of-memory, unless a launcher sent it after another failure.
    Killed,
    /// A launcher says that a process ended with an error of its own.
    Ended,
    /// Follows from, or wraps, a failure that is described elsewhere.
    Fallout,
    Error,
}

pub(super) struct Rule {
    pub(super) meaning: Meaning,
    /// The pattern is tried only on lines with one of these, each at least three bytes long.
    pub(super) fragments: &'static [&'static str],
    pub(super) pattern: Pattern,
}

macro_rules! rule {
    ($meaning:expr, $fragments:expr, $($pattern:expr),+ $(,)?) => {
        Rule { meaning: $meaning, fragments: &$fragments, pattern: Pattern::new(any_of!($($pattern),+)) }
    };
}

/// An allocator was refused memory.
macro_rules! refused {
    () => {
        r"(alloc\w*.{0,40}\bfail|(failed|unable) to allocate|out of memory|\boom\b)"
    };
}

/// An allocator makes room by giving back what it does not use.
macro_rules! freeing {
    () => {
        r"(free|releas|empty|clear|flush|purg|defragment|garbage.collect|gc\b)"
    };
}

#[rustfmt::skip]
pub(super) static RULES: [Rule; 41] = [
    // Allocators and autotuners that try again, or another way.
    rule!(Harmless, ["not a failure", "tactic", "ran out", "with oom", "plan failed", "token indices", "pinned"],
        r"this is not a failure", r"skipping tactic|to use tactic",
        r"garbage collection: deallocate.*ran out", r"memory (mapping|allocation) failed with oom on device",
        r"host_malloc: failed to allocate.*pinned|pinned memory.*falling back", r"plan failed with", r"token indices sequence length is longer"),
    // TensorRT warns of each request that a tactic was refused, and then tries the next tactic.
    rule!(Harmless, ["requested amount"], r"(\[w\]|warning).*requested amount of (gpu )?memory"),
    // A limit that was touched, perhaps only by the page cache, or a soft one that kills nothing.
    rule!(Survivable, ["some point", "soft", "high"],
        r"(memory|swap|mem) limit at some point", r"at some point.{0,40}(exceeded|reached|hit).{0,20}memory limit",
        r"(exceed\w*|reached|hit|over|above) (the |its )?(soft memory limit|memory soft limit|memory\.high)",
        r"(soft memory limit|memory soft limit).{0,30}(exceeded|reached|hit)"),
    // The same request is made again, so no work is lost. TensorFlow and XLA back off to a smaller pool.
    rule!(Survivable, ["from device", "retr", "again", "recovered"],
        r"failed to allocate [\d.]+\w* \(\d+ bytes\) from device",
        concat!(refused!(), r".{0,80}\b(retrying|will retry|trying again) after ", freeing!()),
        concat!(refused!(), r".{0,80}\b", freeing!(), r".{0,40} (and|then|before) (retrying|trying again)\W*$"),
        concat!(refused!(), r".{0,80}\b(retry succeeded|succeeded (on|after) (a |\d+ )?retr|recovered (after|by) ", freeing!(), ")")),
    // Resources other than memory, in memory's words. TensorFlow reports a full disk with just the file's path.
    rule!(Error, ["static tls", "out of resource:", "exhausted"],
        r"in static tls block", r"out of resource: ",
        r"resource.?exhausted.*(quota|rate limit|too many (open files|requests|links)|no space left|message larger)",
        r"resource.?exhausted.*(file too large|bandwidth exhausted|too_many_pings|: 429\b)",
        r"resource.?exhausted(error)?( \([^)]*\))?: +(\{\{[^}]*\}\} )?\S*[/\\]\S+( \[op:\w+\])?$"),
    // A scheduler's other reasons to kill a job, which keep the SIGKILL that follows from being blamed on memory.
    rule!(Error, ["due to", "job killed", "term_", "hard limit"],
        r"cancelled at .{0,30}due to (time limit|preemption|node failure|job requeue)", r"job killed: (walltime|p?cput|ncpus)",
        r"\bterm_(runlimit|cpulimit|deadline|owner|admin|preempt):", r"exceeds job (master )?hard limit .h_(rt|cpu|fsize)"),

    rule!(Definite(TooSmall), ["at least", "er than", "more than", "be >", "too small", "> 1"],
        r"expected more than (1|one) (value per channel|spatial element)",
        r"batch.?norm\w*.{0,60}(requires|needs|expects?|must have).{0,30}((more|greater|larger) than (1|one)\b|at least (2|two)\b|> ?1\b)",
        r"(error|exception):.*batch.?size.{0,30}(must|should|has to|needs to) be (at least|(greater|larger|more) than|>=?) ?([1-9]|one|two)",
        r"(error|exception):.*batch.?size.{0,30}too small"),
    rule!(Definite(TooSmall), ["kernel size", "too small", "negative", "padding size", "max_tokens"],
        r"kernel size can(no|')t be (greater|larger) than", r"(output|input)( image)? size is too small",
        r"input.{0,60}smaller than (the )?kernel size", r"negative dimension size caused by subtracting",
        r"computed output size would be (zero or )?negative", r"padding size should be less than the corresponding input",
        r"exceeds max_tokens limit"),

    // Indices and counts that must fit a machine integer.
    rule!(Definite(SizeLimit), ["32bit", "32-bit", "32 bit"],
        r"canuse32bitindexmath|can_use_32bit_indexing",
        r"(must|not|n't|cannot|to) fit (in|into|within) (an? )?(signed )?32.?bit",
        r"(larger than|too (large|big) for|exceeds?|overflows?).{0,30}\b32.?bit",
        r"(error|exception):.*32.?bit index"),
    rule!(Definite(SizeLimit), ["int_max", "int32", "2^3", "2**", "work_element", "2147483647", "numeric_limits", "64-bit index"],
        r"(more|larger|greater|bigger) than (the )?(int(32)?_max|int32|2(\^|\*\*)3[12]|2147483647)",
        r"(exceed\w*|too (large|big|many)|overflow\w*|not fit).{0,50}(\bint(32)?_max|\bint32|2(\^|\*\*)3[12]|2147483647)",
        r"(error|exception|assert|check failed|requires|must).{0,120}(<=?|>|(less|fewer|smaller) than) ?(std::)?(int(32)?_max|int32.max|kint32max|2(\^|\*\*)3[12]|2147483647|numeric_limits<u?int)",
        r"work_element_count > 0 \(-|more than 2\*\*63", r"64-bit indexing.{0,20}(not|un) ?(yet )?(supported|implemented)"),
    rule!(Definite(SizeLimit), ["overflow", "too big", "too large", "maximum allowed", "length_error", "max_size()", "array size", "array_new"],
        r"(size calculation|stride calculation|capacity|numel: integer multiplication) overflow",
        r"overflow when (multiplying|computing|calculating).{0,20}(size|shape|elements|\d)",
        r"\barray is too big", r"(error|exception).*\b(tensor|shape|buffer|array)( size)? (is )?too (large|big)",
        r"maximum allowed (dimension|size) exceeded", r"std::length_error|bad_array_new_length|larger than max_size\(\)",
        r"requested array size exceeds vm limit"),
    // The same in other runtimes: ONNX Runtime, the JVM, .NET, JavaScript, R, Arrow and pickle.
    rule!(Definite(SizeLimit), ["overflow", "max_value", "supported range", "array", "long vectors", "serialize"],
        r"safeintonoverflow", r"(>=?|(more|larger|greater) than|exceeds?) integer\.max_value",
        r"array dimensions exceeded supported range", r"invalid (typed array|array buffer) length: \d{10}",
        r"long vectors.{0,20} (are )?not supported", r"offset overflow while concatenating|array cannot contain more than \d+",
        r"cannot serialize a \w+( object)? larger than 4 ?gib"),
    // Textures, in WebGL, WebGPU and Metal.
    rule!(Definite(SizeLimit), ["texture", "dimension"],
        r"texture.{0,120}((greater|larger) than|exceed(s|ed)).{0,30}(max|limit)", r"dimension [xyz] value \d+ exceeds the limit"),
    // Engines and servers that were built for a largest batch.
    rule!(Definite(SizeLimit), ["batch", "in profile"],
        r"(error|exception|\[e\]).*batch.?size\W{0,3}\d*\W{0,3}(is )?(exceeds?|(greater|larger) than) (the )?(\w+'s |engine |model )?max",
        r"request batch-size must be <= \d", r"condition: .*batchsize <= \S*getmaxbatchsize",
        r"exceed min ~ max range at index \d+, maximum dimension in profile"),
    // Launch grids.
    rule!(Definite(SizeLimit), ["configuration", "65535", "65536", "cubecount", "cube count", "grid", "group", "more blocks"],
        r"invalid configuration argument|(cuda|hip)errorinvalidconfiguration",
        r"(exceed\w*|(less|greater|larger|more) (than|or equal)|at most|must be <=?).{0,40}\b6553[56]\b.{0,3}$",
        r"> ?6553[56] (is )?not supported|batch.?size (exceeds|>) \(?6553[56]\b", r"cubecounttoo(large|big)",
        r"launch needs more blocks.{0,30}than allowed",
        r"\b(grid (size|dim\w*)|cube count|work.?group count|dispatch group size).{0,50}(exceed|too (large|big)|must be less)"),
    // Caps on one buffer.
    rule!(Definite(SizeLimit), ["buffer", "binding", "no pool", "allocation", "4gb", "2gb"],
        r"invalid buffer size: \d", r"proto.{0,30}(larger than|exceeds).{0,30}2gb", r"no pool (handles|can handle|found for) (an )?allocation",
        r"(exceeds?|(greater|larger) than).{0,30}max(imum)?.{0,20}((buffer|binding).?(size|length|range)|(memory )?allocation.?size)",
        r"exceeded max size of memory object allocation", r"exceeds device (max )?(memory allocation|buffer size) limit", r"error_(invalid_buffer|unsupported_allocation)_size|cl_invalid_buffer_size",
        r"(not|n't) (support )?allocat\w+ (a )?(memory block with size )?(larger|more) than 4 ?gb"),
    // Position tables.
    rule!(Definite(SizeLimit), ["length", "max_position"],
        r"(error|exception).*(longer|greater|larger|more) than.{0,30}(max(imum)?.?(model|sequence|seq|context).?len|max_position)",
        r"(error|exception).*exceeds?.{0,30}(max(imum)?.?(model|sequence|seq|context).?len|max_position)",
        r"maximum context length is \d+ tokens\. however", r"cannot forward sequence of length \d+, block size"),
    rule!(Suspected(SizeLimit), ["not_supported", "toobig", "allocate buffer", "invalid argument", "invalid_value", "integer out", "without overflow"],
        r"cudnn_status_not_supported\b", r"buffertoobig", r"can't allocate buffer of size",
        r"runtimeerror: integer out of range", r"cannot be converted to type u?int(32(_t)?)? without overflow",
        // Triton and Candle launch through the driver, which calls a grid that is too large an invalid value.
        r"triton error \[(cuda|hip)\]: invalid argument", r"drivererror\(cuda_error_invalid_value"),

    // The plain words.
    rule!(Definite(OutOfMemory), ["out of"],
        r"\bout of ((device|host|gpu|cpu|cuda|video|system|shared|physical|virtual|heap|pinned|unified) )?(memory|v?ram|hbm|vmem)\b"),
    // Exception classes and status codes.
    rule!(Definite(OutOfMemory), ["outof", "out_of_", "memoryerror", "bad_alloc", "bad alloc"],
        r"outof(device|host|pool|direct|gpu)?memory(error|exception)?\b", r"(\be|error|dnnl|mkldnn)_out_of_(device_|host_|pool_)?memory\b",
        r"(?-i:OUT_OF_(DEVICE_|HOST_)?MEMORY\b|\b_?(Array|Arrow)?MemoryError\b)", r"\bbad_alloc\b|\bbad allocation\b"),
    rule!(Definite(OutOfMemory), ["alloc", "memory_error", "enomem", "8007000e", "2147024882", "c0000017"],
        r"(status|cufft|error|object)_(\w+_)?alloc(ation)?_fail(ed|ure)\b", r"(status|error)_?(memory_?allocation|allocfailed)\b",
        r"\broc\w+_status_memory_error|memory not available to allocate",
        r"(?-i:\bENOMEM\b|\bAllocError\b)", r"\b(0x)?(8007000e|c0000017)\b|-2147024882\b"),
    rule!(Definite(OutOfMemory), ["exhausted"],
        r"resourceexhaustederror", r"resource.exhausted:.*(alloc|memory|\boom\b|\bhbm\b|reserve)",
        r"\b(memory|heap)( pool)? (is |was )?exhausted"),
    // The abbreviation names settings and counters too, so it needs the words of an event around it.
    rule!(Definite(OutOfMemory), ["oom", "out-of-memory"],
        r"\b(oom|out-of-memory)( error| exception)?:? (when|while|during|at|in|on (step|batch|rank|gpu|device)|(was )?(detected|occurred|encountered|caught|hit|raised))\b",
        r"\b(hit|caught|got|encountered|detected|due to|because of|failed with|ran into|went|cuda|gpu|error:|warning:) (an? )?(cuda |gpu )?(oom|out-of-memory)( error| exception)?\s*($|[,.:;!(\]]|- )",
        r"\b(oom|out-of-memory)( error| exception)?\W+(skip|retry|reduc|halv|dropp)",
        r"(^|[\]:] ?|\[)(?-i:OOM)( ?error)?(\]|!|\.?$|: [a-z])", r"\boom(error|exception)(:|$)", r"\babort(ed)?\(oom\)"),
    // The kernel, container runtimes, schedulers and Ray.
    rule!(Definite(OutOfMemory), ["oom", "out-of-memory", "memory limit", "memory quota", "memory budget", "memlimit", "low on", "pressure"],
        r"\boomkilled\b|\boom[- ]killed\b|invoked oom-killer|oom-kill:constraint|[1-9]\d* oom[-_]kill events?",
        r"(killed|terminated) by (the )?(kernel |linux )?(oom|out-of-memory)|result 'oom-kill'|encountered an out-of-memory event",
        r"exceed(ed|s) (its |the )?(job |step |step/job |container |physical |virtual )?memory limit|memory (limit|quota|budget) (was )?exceeded",
        r"exceeded \d+% memory budget|beyond (physical|virtual) memory limits|term_memlimit",
        r"killed due to (the node running low on memory|memory pressure)|low on resource: memory"),
    // Batch schedulers: PBS, Grid Engine, LSF and HTCondor.
    rule!(Definite(OutOfMemory), ["limit", "term_swap", "request"],
        r"job killed: (p?v?mem|swap)\b.{0,60}exceeded limit", r"cgroup mem(sw|ory)? limit exceeded", r"killed because of memory limit",
        r"exceeds job (master )?hard limit .[hs]_(vmem|rss|data)", r"\bterm_swap:|reaching lsf (memory|swap) usage limit",
        r"(gone|went) over (its |the )?(cgroup )?memory limit", r"memory usage.{0,30}exceeded.{0,10}request(ed)?[_ ]?memory",
        r"used more memory than (it |was )?requested|exceeded (its |the )?(requested memory|memory request)"),
    // Clusters, clouds, and daemons that kill before the kernel would.
    rule!(Definite(OutOfMemory), ["memory"],
        r"(killed|terminated|evicted|stopped)\b.{0,60}\b(for|after) (exceeding|using too much) (\w+ ){0,2}memory",
        r"\bkilled\b.{0,120}due to (high |excessive )?memory (used|usage|pressure)", r"evicted.{0,60}\[memorypressure\]",
        r"memory limit of [\d.]+ ?\w+ (was )?exceeded|memory quota vastly exceeded", r"use an instance type with more memory",
        r"low memory! at or below sig(term|kill) limits"),
    // Arenas and stores that compare a request with what they have left.
    rule!(Definite(OutOfMemory), ["memory", "object", "not possible", "capacity", "pool size", "size preference", "arena"],
        r"available memory of \d+ is smaller than requested", r"objectstorefullerror|in object store because it is full",
        r"attempting to (allocate|reserve) [\d.]+\w*.{0,60}that was not possible", r"would exceed memory \(size=|exceeded (hbm|vmem) capacity",
        r"maximum pool size exceeded|arena size is too small", r"exceeds maximum array size preference",
        r"requires more (\w+ )?memory.{0,30}than is (currently )?available", r"physical memory usage is too high",
        r"(error|exception).*(exceeds?|(larger|greater) than) (the )?(available|free) (\w+ )?memory",
        r"cannot enlarge memory|allowed memory size of \d+ bytes exhausted"),
    // A request that was refused.
    rule!(Definite(OutOfMemory), ["alloc"],
        r"\b(can't|can ?not|could ?n[o']t|unable to|fail(ed|s|ure)? to|error) (m|re)?alloc(ate|ating)?\b.{0,50}?(\b(memory|buffers?|tensors?|bytes|storage|workspace|array|region|vector)\b|\d ?[kmgtpe]i?b\b)",
        r"\b(memory|buffer|workspace|tensor) alloc(ation)?\b.{0,40}\b(fail(ed|ure)|error)\b",
        r"\b(device|host)\]? allocation failed", r"\b(memory|buffer)\b.{0,40}\b(could|can) ?not be allocated",
        r"(\b|m|re)alloc(ation)? of (size )?\d.{0,30}\bfailed|\ballocation failed for (size|\d)",
        r"(\b(cuda|hip|aclrt|mkl_)?malloc\w*|\bcalloc|\brealloc|memalloc\w*|hostalloc|allocatememory)(\([^)]*\))?:? (has )?failed"),
    rule!(Definite(OutOfMemory), ["enough", "insufficient", "paging file", "commitment", "heap"],
        r"(not|n't) (have )?enough (\w+ ){0,3}(memory|v?ram)\b", r"insufficient[ _]?(\w+ ){0,2}(memory|v?ram)\b",
        r"\b(memory|vram) (is )?(not enough|insufficient)|\bmemory isn't enough", r"not enough space in the (context's|scratch) memory",
        r"not enough storage is available to|paging file is too small|error_commitment_limit", r"could not reserve enough space for|java heap space"),
    // Servers that size a cache from what is free.
    rule!(Definite(OutOfMemory), ["no available", "free memory", "kv cache", "batch size found"],
        r"no available memory for", r"larger than the (available kv cache|maximum number of tokens that can be stored)",
        r"free memory on device.{0,80}is less than desired", r"no executable batch size found"),
    // Shared memory between data loaders.
    rule!(Definite(OutOfMemory), ["bus error", "no space left"],
        r"worker.{0,40}killed by signal: bus error|bus error encountered in worker",
        r"(</torch_|/dev/shm|shared memory|\bshm\b).*no space left", r"no space left.*/dev/shm"),
    // Thread stacks and libraries are mapped memory, but a cap on processes reads the same.
    rule!(Suspected(OutOfMemory), ["thread", "failed to map"],
        r"thread creation failed|pthread_create\W.{0,20}(fail|resource temporarily)",
        r"(can't|cannot|could not|unable to|failed to) (start|create|spawn) (a )?(new )?(native |os |worker )?thread",
        r"threadpoolbuilderror.*(wouldblock|temporarily unavailable)", r"failed to map segment from shared object"),
    // Libraries that hide a failed allocation behind a general code.
    rule!(Suspected(OutOfMemory), ["nvml_success", "algo", "an engine", "_error", "_initialized", "_resources", "_failed", "thenrnn", "workspace"],
        r"nvml_success == \S+ internal assert failed.*allocator",
        r"unable to find (a valid cudnn algorithm|an engine to execute)|failed to get convolution algorithm|no algorithm worked",
        r"cudnn isn't found \S+ algo", r"cudnn_status_execution_failed", r"failed to call thenrnn(forward|backward)",
        r"could not find any implementation for node.*workspace",
        r"\b(cufft|hipfft|(cusolver|cusparse|cudnn)_status)_internal_error",
        r"\b(cublas|hipblas|cudnn)_status_not_initialized|cusparse_status_insufficient_resources"),
    rule!(Suspected(OutOfMemory), ["metal resource", "out_of_resources", "not create a", "exhausted", "no memory", "h_vmem", "gpu ram"],
        r"failed to create metal resource: buffer", r"(cl|result_error|pi_error)_out_of_resources", r"could not create a (primitive|memory( object)?)$",
        // ROCm's code also stands for queues, events and threads, so it counts only when under 1 GB was free.
        r"hsa_status_error_out_of_resources.*available free mem ?: \d{1,3} mb", r"enforced h_rt, ?h_cpu, or h_vmem limit",
        r"(?-i:RESOURCE_EXHAUSTED:)", r"dispatched on the cpu or the disk\. make sure you have enough gpu ram", r"\bno memory (available|left)"),

    rule!(Killed, ["kill", "signal 9", "signal: 9"],
        r"(?-i:(^|[\d\]]:? )Killed)( {2,}.*|: 9)?$", r"\bzsh: killed\b", r"signal:? \(?(9\b|killed|sigkill)", r"(killed|terminated|died) (by|with) <?(signals\.)?sigkill",
        r"sigkill ?\(-?9\)|negsignal\.sigkill|(was sent|received|exited (with|on|due to)) (a )?sigkill\b"),
    rule!(Killed, ["exit", "return", "code", "status", "error 137"],
        r"(exit|return)(ed with)?[ _]?(code|status)( was| is| of)?\W{0,6}(-9|137)\b", r"\bexited \(137\)|\] error 137$",
        r"((terminated|died|failed|ended|exits) with|non-zero) (code|status)\W{0,3}(-9|137)\b", r"= +exit code: 9$"),
    rule!(Ended, ["exitcode", "return code", "exit code"],
        r"failed \(exitcode: ([1-9]\d*|-6|-11)\)", r"exits with return code = [1-9]", r"process \d+ terminated with exit code [1-9]"),

    // What the other ranks, workers and threads say when one has died.
    rule!(Fallout, ["nccl", "gloo", "connection", "broken", "watchdog", "eoferror", "dist", "poison", "recverror", "senderror"],
        r"(error|exception).*\b(nccl|gloo)|nccl.*(error|timeout|timed out|abort)|watchdog caught|dist(backend|network|store)error",
        r"connection (reset|closed) by|connectionreseterror|broken ?pipe|brokenprocesspool|\beoferror",
        r"poisonerror|(lock|mutex) (is |was )?poisoned|poisoned (lock|mutex)|\b(recv|send)error\b"),
    // Exceptions that carry another's story.
    rule!(Fallout, ["error", "exception", "exited unexp"],
        r"childfailederror|process(raised|exited)exception|signalexception|calledprocesserror|raytaskerror|actordiederror|enginedeaderror",
        r"terminatedworkererror|workerlosterror|workercrashederror",
        r"caught \w+ in (replica|dataloader|pin memory)|exited unexpectedly|engine (core initialization|process) failed",
        r"operation failed in the torchscript|(error|exception).*(raised|following \w+|execution error):$"),

    rule!(Error, ["segmentation", "sigsegv", "illegal", "device-side", "access fault"],
        r"memory access fault by gpu",
        r"segmentation fault|\bsigsegv\b|illegal (memory access|instruction)|device-side assert triggered"),
    rule!(Error, ["mismatch"], r"(shape|dtype|device) mismatch in [\w-]+, lhs"),
];
