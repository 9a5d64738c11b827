"""TF and odometry messages into a transform buffer."""

from ..geometry.transform_buffer import Transform, TransformBuffer, create_transform
from ..utils.exceptions import InputError
from .headers import Message, get_frame_id, get_stamp_ns


def add_tf_message(buffer: TransformBuffer, message: Message, static: bool = False) -> None:
    """Add a TFMessage. An invalid transform raises InputError after the valid ones were added."""
    errors = []
    for stamped in message.transforms:
        try:
            pose = _decode_pose(stamped.transform.translation, stamped.transform.rotation)
            buffer.add(
                get_frame_id(stamped), stamped.child_frame_id, pose, None if static else get_stamp_ns(stamped)
            )
        except InputError as error:
            errors.append(f"TF of {stamped.child_frame_id!r}: {error}")
    if errors:
        raise InputError(errors[0])


def add_odometry_message(buffer: TransformBuffer, message: Message) -> None:
    """Add the pose of a nav_msgs/Odometry."""
    pose = _decode_pose(message.pose.pose.position, message.pose.pose.orientation)
    buffer.add_odometry(get_frame_id(message), message.child_frame_id, pose, get_stamp_ns(message))


def _decode_pose(position: Message, rotation: Message) -> Transform:
    return create_transform(
        [position.x, position.y, position.z], [rotation.x, rotation.y, rotation.z, rotation.w]
    )
