//! TorchScript modules and the archives that hold them.

use std::ffi::{CString, c_char, c_void};
use std::path::Path;
use std::ptr;

use tch::{Device, Result, TchError, Tensor};
use torch_sys::C_tensor;

use super::{Status, text};
use crate::Inputs;

type Names = Vec<(String, bool)>;
type Tensors = Vec<(String, Tensor)>;
type OnName = unsafe extern "C" fn(*mut c_void, *const c_char, bool);
type OnTensor = unsafe extern "C" fn(*mut c_void, *const c_char, *mut C_tensor);

unsafe extern "C" {
    fn batchfit_archive_records(path: *const c_char, list: *mut c_void, add: OnName) -> Status;
    fn batchfit_script_load(path: *const c_char, device: *const c_char, module: &mut *mut c_void) -> Status;
    fn batchfit_script_free(module: *mut c_void);
    fn batchfit_script_is_training(module: *mut c_void, training: &mut bool) -> Status;
    fn batchfit_script_follows_mode(module: *mut c_void, follows: &mut bool) -> Status;
    fn batchfit_script_arguments(module: *mut c_void, has_forward: &mut bool, list: *mut c_void, add: OnName)
    -> Status;
    fn batchfit_script_tensors(module: *mut c_void, parameters: bool, list: *mut c_void, add: OnTensor) -> Status;
    fn batchfit_script_forward(
        module: *mut c_void,
        training: bool,
        inputs: *const *const C_tensor,
        names: *const *const c_char,
        count: usize,
        list: *mut c_void,
        add: OnTensor,
    ) -> Status;
}

fn names(fill: impl FnOnce(*mut c_void, OnName) -> Status) -> Result<Names> {
    unsafe extern "C" fn add(list: *mut c_void, name: *const c_char, flag: bool) {
        // SAFETY: C++ hands back the list below, with a C string that is live during the call.
        unsafe { (*list.cast::<Names>()).push((text(name), flag)) }
    }
    let mut list = Names::new();
    fill((&raw mut list).cast(), add).check()?;
    Ok(list)
}

fn tensors(fill: impl FnOnce(*mut c_void, OnTensor) -> Status) -> Result<Tensors> {
    unsafe extern "C" fn add(list: *mut c_void, name: *const c_char, tensor: *mut C_tensor) {
        // SAFETY: C++ hands back the list below, with a C string and a tensor that are live during the call.
        unsafe { (*list.cast::<Tensors>()).push((text(name), Tensor::clone_from_ptr(tensor))) }
    }
    let mut list = Tensors::new();
    fill((&raw mut list).cast(), add).check()?;
    Ok(list)
}

fn c_path(path: &Path) -> Result<CString> {
    Ok(CString::new(path.as_os_str().as_encoded_bytes())?)
}

/// The names in one of PyTorch's zip archives, without its top folder.
pub(crate) fn records(path: &Path) -> Result<Vec<String>> {
    let path = c_path(path)?;
    // SAFETY: the path outlives the call.
    let records = names(|list, add| unsafe { batchfit_archive_records(path.as_ptr(), list, add) })?;
    Ok(records.into_iter().map(|(name, _)| name).collect())
}

/// An argument of `forward`.
#[derive(Clone, Debug)]
pub(crate) struct Argument {
    pub(crate) name: String,
    pub(crate) required: bool,
}

/// Owns a `torch::jit::Module`.
pub(crate) struct Module(*mut c_void);

impl Module {
    pub(crate) fn load(path: &Path, device: Device) -> Result<Self> {
        let device = CString::new(match device {
            Device::Cpu => "cpu".to_owned(),
            Device::Cuda(index) => format!("cuda:{index}"),
            Device::Mps => "mps".to_owned(),
            other => return Err(TchError::Torch(format!("TorchScript does not load on {other:?}"))),
        })?;
        let (path, mut module) = (c_path(path)?, ptr::null_mut());
        // SAFETY: both strings outlive the call.
        unsafe { batchfit_script_load(path.as_ptr(), device.as_ptr(), &mut module) }.check()?;
        Ok(Self(module))
    }

    /// The mode that its code is fixed in, as a trace's is: `true` for training. `None` if it can be switched.
    pub(crate) fn fixed_mode(&self) -> Result<Option<bool>> {
        let (mut training, mut follows) = (false, false);
        // SAFETY: the module lives until `drop`.
        unsafe { batchfit_script_follows_mode(self.0, &mut follows) }.check()?;
        // SAFETY: the module lives until `drop`.
        unsafe { batchfit_script_is_training(self.0, &mut training) }.check()?;
        Ok((!follows).then_some(training))
    }

    /// The arguments of `forward`, if there is such a method.
    pub(crate) fn arguments(&self) -> Result<Option<Vec<Argument>>> {
        let mut has_forward = false;
        // SAFETY: the module lives until `drop`.
        let found = names(|list, add| unsafe { batchfit_script_arguments(self.0, &mut has_forward, list, add) })?;
        Ok(has_forward.then(|| found.into_iter().map(|(name, required)| Argument { name, required }).collect()))
    }

    pub(crate) fn parameters(&self) -> Result<Tensors> {
        // SAFETY: the module lives until `drop`.
        tensors(|list, add| unsafe { batchfit_script_tensors(self.0, true, list, add) })
    }

    pub(crate) fn buffers(&self) -> Result<Tensors> {
        // SAFETY: the module lives until `drop`.
        tensors(|list, add| unsafe { batchfit_script_tensors(self.0, false, list, add) })
    }

    /// Every tensor in the output, however it is nested in tuples, lists and dicts.
    pub(crate) fn forward(&mut self, inputs: &Inputs, by_name: bool) -> Result<Vec<Tensor>> {
        let values: Vec<_> = inputs.iter().map(|(_, tensor)| tensor.as_ptr()).collect();
        let owned_names = inputs.iter().map(|(name, _)| Ok(CString::new(name)?)).collect::<Result<Vec<_>>>()?;
        let name_pointers: Vec<_> = owned_names.iter().map(|name| name.as_ptr()).collect();
        let names = if by_name { name_pointers.as_ptr() } else { ptr::null() };
        // SAFETY: the module lives until `drop`; both arrays have the given length, and outlive the call.
        let outputs = tensors(|list, add| unsafe {
            batchfit_script_forward(self.0, inputs.is_training(), values.as_ptr(), names, values.len(), list, add)
        })?;
        Ok(outputs.into_iter().map(|(_, tensor)| tensor).collect())
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `load`, and is freed once.
        unsafe { batchfit_script_free(self.0) }
    }
}
