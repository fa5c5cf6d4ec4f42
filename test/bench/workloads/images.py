# A photograph's usual edits. Pillow keeps an image in blocks of 16 MiB, and fills them by rows or by tiles.
from PIL import Image, ImageChops, ImageOps

image = Image.merge("RGB", [Image.linear_gradient("L").rotate(angle).resize((6000, 4000)) for angle in (0, 90, 45)])
for _ in range(3):
    turned = image.transpose(Image.Transpose.ROTATE_90).transpose(Image.Transpose.ROTATE_270)
    image = ImageChops.add(ImageOps.mirror(turned), image, scale=2)
    image = Image.merge("RGB", image.split()[::-1]).crop((0, 0, 6000, 4000))
print(image.getpixel((100, 100)))
