//! Activations, by their names in transformers. It also serves as a `serde(with)` module.

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use tenlane::Activation;

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ActivationName {
    #[serde(alias = "gelu_python")]
    Gelu,
    #[serde(alias = "gelu_fast", alias = "gelu_pytorch_tanh")]
    GeluNew,
    Relu,
    #[serde(alias = "swish")]
    Silu,
}

impl From<ActivationName> for Activation {
    fn from(name: ActivationName) -> Self {
        match name {
            ActivationName::Gelu => Self::Gelu,
            ActivationName::GeluNew => Self::GeluTanh,
            ActivationName::Relu => Self::Relu,
            ActivationName::Silu => Self::Silu,
        }
    }
}

pub(super) fn serialize<S: Serializer>(activation: &Activation, to: S) -> Result<S::Ok, S::Error> {
    use ActivationName::{Gelu, GeluNew, Relu, Silu};
    let name = [Gelu, GeluNew, Relu, Silu].into_iter().find(|&name| *activation == name.into());
    name.ok_or_else(|| ser::Error::custom(format!("{activation:?} has no name")))?.serialize(to)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Activation, D::Error> {
    ActivationName::deserialize(from).map(Into::into)
}
