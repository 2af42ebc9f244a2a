//! ResNet.

use batchfit_model::architecture::{Output, ResNet};

use super::Net;
use crate::size::Size;
use crate::torch::{Keeps, Kernel, Math, Tensor};

/// How much narrower a bottleneck is than its block.
const REDUCTION: u64 = 4;

/// Square feature maps.
#[derive(Clone)]
struct Maps {
    tensor: Tensor,
    channels: u64,
    side: u64,
}

impl Maps {
    fn relu(self) -> Self {
        Self { tensor: self.tensor.map(Keeps::Output), ..self }
    }
}

fn elements(channels: u64, side: u64) -> Size {
    Size::per_sample(channels) * side * side
}

impl Net {
    pub(super) fn resnet(&self, resnet: &ResNet, output: Output) -> Tensor {
        let (channels, side) = (resnet.channels, self.pass.image);
        let pixels = Maps { tensor: self.input(elements(channels, side), self.pass.width), channels, side };
        let stem = self.convolve(&pixels, resnet.stem, 7, 2).relu();
        let side = stem.side.div_ceil(2);
        let embedded = Maps { tensor: stem.tensor.max_pool(elements(resnet.stem, side)), channels: resnet.stem, side };

        let mut x = embedded.clone();
        for (stage, &(channels, depth)) in resnet.stages.iter().enumerate() {
            let _stage_input = x.clone();
            for layer in 0..depth {
                let stride = if layer == 0 && (stage > 0 || resnet.downsample_in_first_stage) { 2 } else { 1 };
                x = self.residual_layer(&x, resnet, channels, stride);
            }
        }
        let pooled = x.tensor.clone().reduce(x.side * x.side);
        match output {
            Output::Classifier { labels, bias, .. } => self.classify(&pooled, x.channels, labels, bias),
            _ => self.any_loss(x.tensor, Some(pooled)),
        }
    }

    fn residual_layer(&self, x: &Maps, resnet: &ResNet, channels: u64, stride: u64) -> Maps {
        let mut y;
        if resnet.bottleneck {
            let (first, second) = if resnet.downsample_in_bottleneck { (stride, 1) } else { (1, stride) };
            y = self.convolve(x, channels / REDUCTION, 1, first).relu();
            y = self.convolve(&y, channels / REDUCTION, 3, second).relu();
            y = self.convolve(&y, channels, 1, 1);
        } else {
            y = self.convolve(x, channels, 3, stride).relu();
            y = self.convolve(&y, channels, 3, 1);
        }
        let shortcut =
            if x.channels != channels || stride != 1 { self.convolve(x, channels, 1, stride) } else { x.clone() };
        Maps { tensor: y.tensor.plus_in_place(&shortcut.tensor), ..y }.relu()
    }

    /// A convolution and its batch norm.
    fn convolve(&self, x: &Maps, channels: u64, kernel: u64, stride: u64) -> Maps {
        let side = x.side.div_ceil(stride);
        let terms = x.channels * kernel * kernel;
        let convolved = self.apply(x.tensor.clone(), self.weight(channels, terms), elements(channels, side), terms);
        let convolved = convolved.computed_as(|product| Kernel { math: Math::Convolution, ..product });
        Maps { tensor: convolved.normalize(Size::fixed(channels), &self.weight(1, 2 * channels)), channels, side }
    }
}
