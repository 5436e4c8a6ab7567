//! The conversion trait, and the helpers that its implementations share.

use tonic::Status;

/// A domain type that has a protobuf form.
pub trait Wire: Sized {
    /// The protobuf form.
    type Message;

    /// Converts a value that is about to be sent.
    fn to_wire(self) -> Self::Message;

    /// Validates and converts a received message. A malformed one fails with `INVALID_ARGUMENT`.
    fn from_wire(message: Self::Message) -> Result<Self, Status>;
}

impl<T: Wire> Wire for Vec<T> {
    type Message = Vec<T::Message>;

    fn to_wire(self) -> Self::Message {
        self.into_iter().map(T::to_wire).collect()
    }

    fn from_wire(message: Self::Message) -> Result<Self, Status> {
        message.into_iter().map(T::from_wire).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    type Message = Option<T::Message>;

    fn to_wire(self) -> Self::Message {
        self.map(T::to_wire)
    }

    fn from_wire(message: Self::Message) -> Result<Self, Status> {
        message.map(T::from_wire).transpose()
    }
}

/// Converts a field that must be present. The error for a missing field calls it `name`.
pub fn required<T: Wire>(field: Option<T::Message>, name: &str) -> Result<T, Status> {
    match field {
        Some(message) => T::from_wire(message),
        None => Err(Status::invalid_argument(format!("{name} is missing"))),
    }
}

/// Implements [`Wire`] for a struct whose message has the same name and the same fields.
///
/// The fields before `nested` are moved as they are. The fields after it are converted with their own [`Wire`].
macro_rules! same_fields {
    ($name:ident: $($plain:ident),* $(; nested $($nested:ident),*)?) => {
        impl Wire for $name {
            type Message = forage_proto::v1::$name;

            fn to_wire(self) -> Self::Message {
                Self::Message { $($plain: self.$plain,)* $($($nested: self.$nested.to_wire(),)*)? }
            }

            fn from_wire(message: Self::Message) -> Result<Self, Status> {
                Ok(Self { $($plain: message.$plain,)* $($($nested: Wire::from_wire(message.$nested)?,)*)? })
            }
        }
    };
}
pub(crate) use same_fields;
