// The demo's frame, for the script host that comes with Windows. It holds some memory for a while.
var frame = WScript.Arguments.Item(0);
var mib = frame == "3" ? 150 : 16;
WScript.Echo("frame " + frame + " needs " + mib + " MiB");

// Two bytes for each character.
var block = "x";
while (block.length < 512 * 1024) block += block;
var held = [];
for (var count = 0; count < mib; count++) held.push(block.toUpperCase());
WScript.Sleep(2000);
